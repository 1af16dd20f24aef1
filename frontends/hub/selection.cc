#include "frontends/hub/selection.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "frontends/gguf/parts.h"
#include "frontends/model_file.h"
#include "frontends/rotation.h"
#include "frontends/safetensors/folder.h"
#include "frontends/safetensors/reader.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Fetch = std::function<absl::Status(const std::string& name)>;

// In order of preference, for a name that chooses none.
constexpr const char* kUsualQuantizations[] = {"Q4_K_M", "Q4_0", "Q8_0"};

// As a whole word: F16 is not in "BF16", nor Q4_K in "Q4_K_M".
bool NamesQuantization(const std::string& file, const std::string& quantization) {
  const std::string padded = "/" + file + "/";
  const std::string text = NormalizeName(padded);
  const std::string word = NormalizeName(quantization);
  for (size_t at = text.find(word, 1); at != text.npos && at + word.size() < text.size();
       at = text.find(word, at + 1)) {
    const char after = padded[at + word.size()];
    if (!absl::ascii_isalnum(padded[at - 1]) && !absl::ascii_isalnum(after) && after != '_')
      return true;
  }
  return false;
}

absl::StatusOr<std::string> ChooseGguf(const HubListing& files, const Selection& selection) {
  const std::string& selector = selection.selector;
  Names models;
  for (const auto& [name, file] : files) {
    if (name.ends_with(".gguf") && !IsGgufCompanion(name) && FirstGgufPart(name) == name)
      models.push_back(name);
  }
  const auto matching = [&](const std::string& quantization) {
    Names matches = models;
    std::erase_if(matches,
                  [&](const auto& name) { return !NamesQuantization(name, quantization); });
    return matches;
  };
  Names choices = selector.empty() ? models : matching(selector);
  for (const char* usual : kUsualQuantizations) {
    if (selector.empty() && choices.size() > 1 && matching(usual).size() == 1)
      choices = matching(usual);
  }
  if (choices.size() == 1) return choices[0];
  if (choices.size() > 1) {
    return absl::NotFoundError(
        Cat("several files fit; after a colon, name one of: ", absl::StrJoin(choices, ", ")));
  }
  if (selector.empty()) {
    return absl::NotFoundError(Cat("it has neither ",
                                   selection.weights ? "safetensors weights" : "a tokenizer",
                                   " nor a GGUF file; name a repository that does"));
  }
  return absl::NotFoundError(
      Cat("it has no file or quantization ", Quote(selector),
          models.empty() ? "" : "; after the colon, name one of: ", absl::StrJoin(models, ", ")));
}

absl::Status GatherText(const HubListing& files, const fs::path& folder, const Fetch& fetch) {
  const bool has_json = files.contains(folder / "tokenizer.json");
  for (const auto& [name, file] : files) {
    const fs::path path = name;
    const std::string base = path.filename();
    const bool text = base == kConfigFile || std::ranges::count(kTextFiles, base) > 0 ||
                      (base == "tokenizer.model" && !has_json);
    if (path.parent_path() == (text ? folder : folder / kTemplateFolder))
      RETURN_IF_ERROR(fetch(name));
  }
  return absl::OkStatus();
}

// `chosen` is the weights file that the user named, if any.
absl::Status GatherWeights(const HubListing& files, const fs::path& chosen, bool raw,
                           const fs::path& snapshot, const Fetch& fetch) {
  const fs::path folder = chosen.parent_path();
  // An unsupported model is refused before its weights are fetched.
  RETURN_IF_ERROR(fetch(folder / kConfigFile));
  if (!raw) RETURN_IF_ERROR(ReadFolderConfig(snapshot / folder).status());
  if (files.contains(folder / kRotationFile)) RETURN_IF_ERROR(fetch(folder / kRotationFile));
  if (files.contains(folder / kIndexFile)) {
    RETURN_IF_ERROR(fetch(folder / kIndexFile));
    ASSIGN_OR_RETURN(const ShardIndex index, ReadShardIndex(snapshot / folder / kIndexFile));
    if (chosen.empty() || index.contains(chosen.filename())) {
      for (const auto& [shard, tensors] : index) RETURN_IF_ERROR(fetch(folder / shard));
      return absl::OkStatus();
    }
  }
  return fetch(chosen.empty() ? kWeightsFile : chosen);
}

}  // namespace

absl::StatusOr<fs::path> GatherModel(const HubListing& files, const Selection& selection,
                                     const fs::path& snapshot, const Fetch& fetch) {
  const auto fetch_listed = [&](const std::string& name) {
    return files.contains(name) ? fetch(name) : absl::NotFoundError(Cat("it has no ", Quote(name)));
  };
  const std::string& selector = selection.selector;
  const bool whole_folder =
      selector.empty() &&
      (selection.weights ? files.contains(kWeightsFile) || files.contains(kIndexFile)
                         : files.contains("tokenizer.json") || files.contains("tokenizer.model"));
  if (whole_folder || (files.contains(selector) && selector.ends_with(".safetensors"))) {
    const fs::path folder = fs::path(selector).parent_path();
    RETURN_IF_ERROR(GatherText(files, folder, fetch_listed));
    if (selection.weights) {
      RETURN_IF_ERROR(GatherWeights(files, selector, selection.raw, snapshot, fetch_listed));
    }
    const fs::path model = selection.weights ? fs::path(selector) : folder;
    return model.empty() ? snapshot : snapshot / model;
  }
  ASSIGN_OR_RETURN(const std::string chosen,
                   files.contains(selector) ? selector : ChooseGguf(files, selection));
  std::vector<fs::path> parts = GgufParts(chosen);
  if (!selection.weights) parts.resize(1);
  for (const fs::path& part : parts) RETURN_IF_ERROR(fetch_listed(part));
  return snapshot / parts[0];
}

}  // namespace lathe
