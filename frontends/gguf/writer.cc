#include "frontends/gguf/writer.h"

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr uint32_t kVersion = 3;
constexpr uint32_t kU32 = 4;

template <typename T>
void Put(std::string& out, T value) {
  out += AsText(std::as_bytes(std::span(&value, 1)));
}

void PutString(std::string& out, std::string_view text) {
  Put<uint64_t>(out, text.size());
  out += text;
}

// All that comes before the first tensor, but for the padding.
std::string Header(const GgufOutput& output) {
  std::string keys;
  uint64_t count = output.changed_keys.size();
  for (const auto& [key, record] : output.like.entries()) {
    if (key.starts_with("split.") || output.changed_keys.contains(std::string(key))) continue;
    keys += AsText(record);
    ++count;
  }
  for (const auto& [key, value] : output.changed_keys) {
    PutString(keys, key);
    Put(keys, kU32);
    Put(keys, value);
  }

  std::string header(kGgufMagic);
  Put(header, kVersion);
  Put<uint64_t>(header, output.tensors.size());
  Put(header, count);
  header += keys;
  for (int64_t offset = 0; const GgufOutput::Tensor& tensor : output.tensors) {
    PutString(header, tensor.name);
    Put<uint32_t>(header, tensor.shape.size());
    for (size_t side = tensor.shape.size(); side-- > 0;) Put(header, tensor.shape[side]);
    Put(header, tensor.type);
    Put(header, offset);
    offset += RoundUp(tensor.bytes, output.like.alignment());
  }
  return header;
}

}  // namespace

int64_t GgufOutput::Size() const {
  int64_t size = RoundUp(std::ssize(Header(*this)), like.alignment());
  for (const Tensor& tensor : tensors) size += RoundUp(tensor.bytes, like.alignment());
  return size;
}

absl::Status GgufOutput::Write(AtomicFile& file) const {
  const auto append = [&](Bytes bytes) {
    RETURN_IF_ERROR(file.Append(bytes));
    const int64_t padding = RoundUp(file.size(), like.alignment()) - file.size();
    return file.Append(std::vector<std::byte>(padding));
  };
  RETURN_IF_ERROR(append(AsBytes(Header(*this))));
  for (const Tensor& tensor : tensors) {
    const FileSlice data = tensor.read();
    RETURN_IF_ERROR(append(data.bytes));
    if (data.file) data.file->Release(data.bytes);
  }
  return absl::OkStatus();
}

}  // namespace lathe
