// Checkpoints whose matrices are stored in a rotated basis, as Prism's Bonsai 2 are.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/settings.h"
#include "frontends/tensors.h"

namespace lathe {

inline constexpr const char* kRotationFile = "hadamard.json";

class StoredRotation {
 public:
  // Each takes all the tensors of the model's files. Without such metadata, nothing is rotated.
  static absl::StatusOr<StoredRotation> FromGguf(const GgufFile& file,
                                                 const std::vector<ListedTensor>& listed);
  // Also takes each module's copy of its signs out of the list.
  static absl::StatusOr<StoredRotation> FromFolder(const std::filesystem::path& folder,
                                                   std::vector<ListedTensor>& listed);

  // Says of each listed matrix how it is rotated, and adds the signs as tensors.
  absl::Status Mark(Checkpoint& checkpoint) const;

 private:
  static absl::StatusOr<StoredRotation> Read(const Settings& keys, const std::string& prefix,
                                             const std::vector<ListedTensor>& listed);

  int64_t block_ = 0;
  bool grouped_heads_ = false;
  std::set<std::string> names_;                  // As the files have them.
  std::map<int64_t, std::vector<float>> signs_;  // By width.
};

}  // namespace lathe
