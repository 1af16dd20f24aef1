#include "frontends/rotation.h"

#include <algorithm>
#include <bit>

#include "frontends/gguf/reader.h"
#include "frontends/model_file.h"
#include "frontends/safetensors/folder.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr const char* kPrefix = "prism.hadamard.";
constexpr std::string_view kKeys[] = {
    "version",      "block_size",           "transform",   "axis",        "sign_mode",
    "weight_names", "inverse_weight_names", "sign_widths", "sign_values", "gdn_v_grouped"};
constexpr std::string_view kRemedy = "; use a checkpoint of this model that is not rotated";

void Expect(const Settings& settings, const std::string& key, std::string_view value) {
  if (settings.String(key) == value) return;
  settings.Refuse(key, Cat("lathe knows only ", value, kRemedy));
}

}  // namespace

absl::StatusOr<StoredRotation> StoredRotation::FromGguf(const GgufFile& file,
                                                        const std::vector<ListedTensor>& listed) {
  if (file.KeysStartingWith(kPrefix).empty()) return StoredRotation();
  return Read(Settings::FromGguf(file, kPrefix), "", listed);
}

absl::StatusOr<StoredRotation> StoredRotation::FromFolder(const std::filesystem::path& folder,
                                                          std::vector<ListedTensor>& listed) {
  ASSIGN_OR_RETURN(const Settings config, Settings::ReadIfPresent(folder / kConfigFile));
  if (!config.Has("hadamard_config") && !IsPresent(folder / kRotationFile) &&
      !config.String("model_type", "").starts_with("prism_hadamard")) {
    return StoredRotation();
  }
  Expect(config, "hadamard_config", kRotationFile);
  Expect(config, "gdn_activation_layout", "grouped");
  config.Integer("schema_version", 2, 2);
  RETURN_IF_ERROR(config.status());

  ASSIGN_OR_RETURN(const Settings keys, Settings::Read(folder / kRotationFile));
  ASSIGN_OR_RETURN(StoredRotation rotation, Read(keys, kPrefix, listed));
  for (const Settings& module : config.Objects("modules")) {
    module.Integer("block", rotation.block_, rotation.block_);
  }
  RETURN_IF_ERROR(config.status());
  // A module that is not listed keeps its signs, and so is refused for a left-over tensor.
  std::erase_if(listed, [&](const ListedTensor& tensor) {
    const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
    return tensor.name.ends_with(".signs") && rotation.names_.contains(module + ".weight");
  });
  return rotation;
}

absl::StatusOr<StoredRotation> StoredRotation::Read(const Settings& keys, const std::string& prefix,
                                                    const std::vector<ListedTensor>& listed) {
  for (const std::string& key : keys.Keys()) {
    if (key.starts_with(prefix) && std::ranges::count(kKeys, key.substr(prefix.size()))) continue;
    keys.Refuse(key, Cat("lathe knows no such setting of a rotation", kRemedy));
  }
  keys.Integer(prefix + "version", 1, 1);
  Expect(keys, prefix + "transform", "normalized-sylvester-walsh-hadamard");
  Expect(keys, prefix + "axis", "input-last-dimension");
  Expect(keys, prefix + "sign_mode", "explicit");
  StoredRotation rotation;
  rotation.grouped_heads_ = keys.Bool(prefix + "gdn_v_grouped", false);
  rotation.block_ = keys.Integer(prefix + "block_size", 16, 4096);
  if (!std::has_single_bit(static_cast<uint64_t>(rotation.block_))) {
    keys.Refuse(prefix + "block_size", "it must be a power of two");
  }

  // A table's rows are stored as a matrix's are, so the two lists mean the same.
  std::set<std::string> present;
  for (const ListedTensor& tensor : listed) present.insert(tensor.name);
  for (const std::string& key : {prefix + "weight_names", prefix + "inverse_weight_names"}) {
    for (const std::string& name : keys.Strings(key)) {
      if (!present.contains(name)) keys.Refuse(key, Cat("there is no tensor ", Quote(name)));
      rotation.names_.insert(name);
    }
  }
  if (keys.Strings(prefix + "weight_names").empty()) {
    keys.Refuse(prefix + "weight_names", "it must list some tensors");
  }

  const std::vector<int64_t> values = keys.Integers(prefix + "sign_values");
  auto next = values.begin();
  for (const int64_t width : keys.Integers(prefix + "sign_widths")) {
    if (width < 1 || width % rotation.block_ != 0 || width > values.end() - next ||
        !rotation.signs_.try_emplace(width, next, next + width).second) {
      keys.Refuse(prefix + "sign_widths",
                  "it must hold different multiples of the block, with a sign for each column");
      break;
    }
    next += width;
  }
  if (next != values.end() ||
      !std::ranges::all_of(values, [](int64_t sign) { return sign == 1 || sign == -1; })) {
    keys.Refuse(prefix + "sign_values", "it must hold 1 or -1 for each column of each width");
  }
  RETURN_IF_ERROR(keys.status());
  return rotation;
}

absl::Status StoredRotation::Mark(Checkpoint& checkpoint) const {
  std::map<std::string, StoredTensor> added;
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (!names_.contains(tensor.name_in_file)) continue;
    const auto signs = signs_.find(tensor.shape.empty() ? 1 : tensor.shape.back());
    if (signs == signs_.end()) {
      return Damaged(checkpoint.path, Cat("its rotation has no signs for the width of tensor ",
                                          Quote(tensor.name_in_file)));
    }
    const std::string signs_name = Cat("signs.", signs->first);
    // Where heads are not tiled, they are grouped already.
    const bool regroup = grouped_heads_ && checkpoint.config.recurrent.tiled_heads &&
                         name.ends_with(".ssm_out.weight");
    tensor.basis = {signs_name, block_, regroup};
    if (!added.contains(signs_name)) added[signs_name] = VectorTensor(signs_name, signs->second);
  }
  checkpoint.tensors.merge(added);
  return absl::OkStatus();
}

}  // namespace lathe
