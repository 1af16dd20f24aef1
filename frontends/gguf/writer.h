// Writes a GGUF file with another one's metadata.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/gguf/reader.h"
#include "support/files.h"

namespace lathe {

struct GgufOutput {
  struct Tensor {
    std::string name;
    std::vector<int64_t> shape;  // Row-major.
    uint32_t type = 0;
    int64_t bytes = 0;
    // Called once, when the tensor's turn comes.
    std::function<FileSlice()> read;
  };

  int64_t Size() const;
  // The caller commits the file.
  absl::Status Write(AtomicFile& file) const;

  // Gives the alignment and every key, but those of a split, as the output is one file.
  const GgufFile& like;
  std::map<std::string, uint32_t> changed_keys;
  std::vector<Tensor> tensors;
};

}  // namespace lathe
