// Takes tensors from either container into a checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"

namespace lathe {

// A tensor as its file lists it, before anything is known of its type.
struct ListedTensor {
  std::filesystem::path path;
  std::string name;  // In the file.
  std::string type;  // As the container spells it, such as "Q4_K".
  std::vector<int64_t> shape;
  FileSlice room;       // From its start to the next tensor, or to the end of the file.
  int64_t padding = 0;  // The most bytes of the room that may be left over.
};

// Of a GGUF's keys and tensor records, or of a safetensors file's JSON.
inline constexpr uint64_t kLongestHeader = 100'000'000;

// Each container asks as it lists a tensor. From then on, its name and shape are fit to be shown.
absl::Status CheckNameAndRank(const ListedTensor& listed);

// Checks the type and the size, and adds the tensor under `name`.
absl::Status AddTensor(const ListedTensor& listed, const std::string& name, Checkpoint& checkpoint);

// Removes the tensors of vision, audio and draft parts, with a notice for each kind. Draft parts
// include the `draft_layers` layers that follow the text model's. Those of a multi-token-prediction
// head that lathe can run are returned instead.
std::vector<ListedTensor> SkipOtherParts(std::vector<ListedTensor>& tensors, int64_t draft_layers,
                                         Checkpoint& checkpoint);

// Gives a drafter those of its target, with the orders and the signs that go with them.
void BorrowEmbeddingAndHead(const Checkpoint& target, Checkpoint& drafter);

// A slice that has no file, and keeps the values alive in its place.
template <typename T>
FileSlice InMemory(std::vector<T> values) {
  const auto kept = std::make_shared<std::vector<T>>(std::move(values));
  return {std::shared_ptr<const MappedFile>(kept, nullptr), std::as_bytes(std::span(*kept))};
}

// Numbers that lie in no file.
StoredTensor VectorTensor(std::string name, std::vector<float> values);

inline constexpr const char* kEmbeddingName = "token_embd.weight";
inline constexpr const char* kHeadName = "output.weight";

}  // namespace lathe
