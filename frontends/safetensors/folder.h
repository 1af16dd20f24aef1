// Models in Hugging Face's layout: a folder of JSON files beside safetensors weights.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "frontends/hyperparameters.h"
#include "frontends/safetensors/quantization.h"

namespace lathe {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kDFlashKey = "dflash_config";  // Only such a drafter's config has it.
inline constexpr const char* kTemplateFolder = "additional_chat_templates";
// What ReadFolderTextAssets may read, beside the config and that folder.
inline constexpr std::string_view kTextFiles[] = {
    "generation_config.json",  "tokenizer.json",      "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "chat_template.json"};

struct FolderConfig {
  const Architecture* architecture = nullptr;
  ModelConfig model;
  int64_t draft_layers = 0;
  std::string_view attention_biases;  // The modules that it gives a bias, between spaces.
  Quantizations quantizations;
};
absl::StatusOr<FolderConfig> ReadFolderConfig(const std::filesystem::path& folder);
absl::StatusOr<FolderConfig> ReadConfigFile(const std::filesystem::path& file);

// `weights` is the file that the user named, or empty to let the folder decide.
absl::StatusOr<Checkpoint> OpenFolder(const std::filesystem::path& folder,
                                      const std::filesystem::path& weights);

absl::StatusOr<TextAssets> ReadFolderTextAssets(const std::filesystem::path& folder);

}  // namespace lathe
