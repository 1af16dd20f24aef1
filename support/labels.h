// A label says which part of the model something computes: "blk.3.attn_q". One label can hold many
// names, as in "blk.0-2,5.attn_q+attn_k output_norm". The first name is the main one.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

using LayerSet = std::set<int>;

// "0-2,5"
std::optional<LayerSet> ParseLayers(std::string_view text);
std::string FormatLayers(const LayerSet& layers);

// The layers are the first part of a name that is a number, or a list of them.
struct LayeredName {
  std::string prefix;  // "blk.", or empty if there are no layers.
  LayerSet layers;
  std::string stem;  // "attn_q"
};
std::vector<LayeredName> SplitLabel(std::string_view label);

// All the labels' names, each once and in their order.
std::string JoinLabels(std::span<const std::string> labels);

// Whether the text is a part of the label, or of one of its names when spelled out for a layer.
bool Mentions(std::string_view label, std::string_view text);

// The lowest layer of the main name, or -1 if that lies outside the layers.
int LayerOf(std::string_view label);

}  // namespace lathe
