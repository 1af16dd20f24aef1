#include "frontends/safetensors/reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "frontends/model_file.h"
#include "frontends/settings.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLengthBytes = 8;

uint64_t HeaderLength(Bytes file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  return length;
}

bool TileExactly(const std::vector<ListedTensor>& tensors, Bytes data) {
  std::vector<std::pair<const std::byte*, size_t>> ranges;
  for (const ListedTensor& tensor : tensors) {
    ranges.emplace_back(tensor.room.bytes.data(), tensor.room.bytes.size());
  }
  std::ranges::sort(ranges);
  for (const auto& [start, size] : ranges) {
    if (start != data.data()) return false;
    data = data.subspan(size);
  }
  return data.empty();
}

}  // namespace

bool LooksLikeSafetensors(Bytes file) {
  return file.size() > kLengthBytes && AsText(file)[kLengthBytes] == '{' &&
         HeaderLength(file) <= UINT32_MAX;
}

absl::StatusOr<std::vector<ListedTensor>> ListSafetensors(const fs::path& path) {
  ASSIGN_OR_RETURN(const auto file, MapModelFile(path));
  if (!LooksLikeSafetensors(file->bytes())) {
    return Damaged(path, "it does not start as safetensors does");
  }
  const uint64_t length = HeaderLength(file->bytes());
  const Bytes rest = file->bytes().subspan(kLengthBytes);
  if (length > rest.size()) return Truncated(path, "it ends inside its header");
  if (length > kLongestHeader) {
    return Damaged(path, Cat("its header is longer than ", kLongestHeader, " bytes"));
  }
  const Bytes data = rest.subspan(length);
  const auto header = Settings::Parse(AsText(rest.first(length)), "header");
  if (!header.ok()) return Damaged(path, Cat(header.status().message()));

  std::vector<ListedTensor> tensors;
  for (const std::string& name : header->Keys()) {
    if (name == "__metadata__") continue;
    const Settings entry = header->Object(name);
    const std::vector<int64_t> range = entry.Integers("data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[0] > range[1]) {
      entry.Refuse("data_offsets", "it must be a start and an end");
      break;
    }
    if (range[1] > std::ssize(data)) {
      return Truncated(path, Cat("tensor ", Quote(name), " runs past its end"));
    }
    tensors.push_back({path,
                       name,
                       entry.String("dtype"),
                       entry.Integers("shape"),
                       {file, data.subspan(range[0], range[1] - range[0])}});
    RETURN_IF_ERROR(CheckNameAndRank(tensors.back()));
  }
  if (!header->status().ok()) return Damaged(path, Cat(header->status().message()));
  if (!TileExactly(tensors, data)) return Damaged(path, "its tensors overlap or leave gaps");
  return tensors;
}

absl::StatusOr<ShardIndex> ReadShardIndex(const fs::path& path) {
  ASSIGN_OR_RETURN(const Settings settings, Settings::Read(path));
  const Settings map = settings.Object("weight_map");
  ShardIndex index;
  for (const std::string& tensor : map.Keys()) {
    const std::string shard = map.String(tensor);
    if (!StaysInside(shard)) map.Refuse(tensor, "it must name a file inside the model's folder");
    index[fs::path(shard).lexically_normal()].insert(tensor);
  }
  if (index.empty()) settings.Refuse("weight_map", "it must name the file of each tensor");
  RETURN_IF_ERROR(settings.status());
  return index;
}

absl::StatusOr<std::vector<ListedTensor>> ListShards(const fs::path& folder,
                                                     const ShardIndex& index) {
  std::vector<ListedTensor> tensors;
  for (auto [shard, wanted] : index) {
    const fs::path path = folder / shard;
    if (!IsPresent(path)) {
      return Invalid(path, " is missing, and ", kIndexFile, " names it; download it too");
    }
    ASSIGN_OR_RETURN(std::vector<ListedTensor> listed, ListSafetensors(path));
    for (ListedTensor& tensor : listed) {
      if (wanted.erase(tensor.name) > 0) tensors.push_back(std::move(tensor));
    }
    if (!wanted.empty()) {
      return Damaged(path, Cat("it lacks tensor ", Quote(*wanted.begin()), ", which ", kIndexFile,
                               " places there"));
    }
  }
  return tensors;
}

}  // namespace lathe
