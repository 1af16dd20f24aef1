#include "support/labels.h"

#include <algorithm>
#include <charconv>

namespace lathe {
namespace {

// Keeps a range in an edited label from filling the memory.
constexpr int kMaxLayer = 9999;

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; at <= text.size(); at += parts.back().size() + 1) {
    parts.push_back(text.substr(at, text.find(separator, at) - at));
  }
  return parts;
}

int ParseLayer(std::string_view text) {
  int layer = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), layer).ptr;
  return end == text.data() + text.size() && layer <= kMaxLayer ? layer : -1;
}

}  // namespace

std::optional<LayerSet> ParseLayers(std::string_view text) {
  LayerSet layers;
  for (const std::string_view range : Split(text, ',')) {
    const std::vector<std::string_view> ends = Split(range, '-');
    const int first = ParseLayer(ends.front());
    const int last = ParseLayer(ends.back());
    if (ends.size() > 2 || first < 0 || last < first) return std::nullopt;
    for (int layer = first; layer <= last; ++layer) layers.insert(layers.end(), layer);
  }
  return layers;
}

std::string FormatLayers(const LayerSet& layers) {
  std::string text;
  for (const int layer : layers) {
    const bool continues = layers.contains(layer - 1);
    if (continues && layers.contains(layer + 1)) continue;
    text += (continues ? "-" : text.empty() ? "" : ",") + std::to_string(layer);
  }
  return text;
}

std::vector<LayeredName> SplitLabel(std::string_view label) {
  std::vector<LayeredName> names;
  for (std::string_view group : Split(label, ' ')) {
    LayeredName name;
    const std::string_view first = group.substr(0, group.find('+'));
    for (size_t at = 0, dot = 0; (dot = first.find('.', at)) != first.npos; at = dot + 1) {
      if (std::optional<LayerSet> layers = ParseLayers(first.substr(at, dot - at))) {
        name = {std::string(first.substr(0, at)), *std::move(layers), ""};
        group.remove_prefix(dot + 1);
        break;
      }
    }
    for (const std::string_view stem : Split(group, '+')) {
      if (!stem.empty()) names.emplace_back(name).stem = stem;
    }
  }
  return names;
}

std::string JoinLabels(std::span<const std::string> labels) {
  std::vector<LayeredName> names;
  for (const std::string& label : labels) {
    for (LayeredName& name : SplitLabel(label)) {
      const auto known = std::ranges::find_if(names, [&](const LayeredName& other) {
        return other.stem == name.stem && other.prefix == name.prefix &&
               other.layers.empty() == name.layers.empty();
      });
      if (known == names.end()) {
        names.push_back(std::move(name));
      } else {
        known->layers.merge(name.layers);
      }
    }
  }
  std::string joined;
  while (!names.empty()) {
    const LayeredName first = names.front();
    if (!joined.empty()) joined += ' ';
    if (!first.layers.empty()) joined += first.prefix + FormatLayers(first.layers) + '.';
    const auto with_first = [&](const LayeredName& name) {
      return name.prefix == first.prefix && name.layers == first.layers;
    };
    for (const LayeredName& name : names) {
      if (with_first(name)) joined += name.stem + '+';
    }
    joined.pop_back();
    std::erase_if(names, with_first);
  }
  // Labels go into comments and tables, which a line break would end.
  std::ranges::replace_if(joined, [](unsigned char c) { return c < ' '; }, '?');
  return joined;
}

bool Mentions(std::string_view label, std::string_view text) {
  for (const LayeredName& name : SplitLabel(label)) {
    for (const int layer : name.layers) {
      const std::string spelled = name.prefix + std::to_string(layer) + '.' + name.stem;
      if (spelled.find(text) != std::string::npos) return true;
    }
  }
  return label.find(text) != std::string_view::npos;
}

int LayerOf(std::string_view label) {
  const std::vector<LayeredName> names = SplitLabel(label);
  return names.empty() || names[0].layers.empty() ? -1 : *names[0].layers.begin();
}

}  // namespace lathe
