#include "api/quantization/stored_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "frontends/arrange.h"
#include "support/status.h"

namespace lathe {
namespace {

void WriteBf16(const quantize::Matrix& matrix, std::byte* out) {
  std::vector<float> values(matrix.width);
  std::vector<uint16_t> halves(matrix.width);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    matrix.read(row, values.data());
    std::ranges::transform(values, halves.begin(), ToBf16);
    std::memcpy(out + 2 * row * matrix.width, halves.data(), 2 * matrix.width);
  }
}

absl::Status WriteBlocks(const quantize::Matrix& matrix, const Format& format,
                         std::span<std::byte> out) {
  // The loader's threads each take some rows already.
  ASSIGN_OR_RETURN(const auto pool, ThreadPool::Create(1));
  const auto metric = quantize::Metric::Plain(matrix.width);
  return quantize::Encode(format, matrix, metric, out, *pool).status();
}

}  // namespace

int64_t CountValues(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

quantize::Matrix ReadRows(const StoredTensor& tensor, int64_t first, int64_t count) {
  const int64_t width = tensor.shape.back();
  const int64_t row_bytes = tensor.format->Bytes(width);
  if (!tensor.assembly) {
    const Bytes rows = tensor.data.bytes.subspan(first * row_bytes, count * row_bytes);
    return quantize::Matrix::Of(*tensor.format, rows, width);
  }
  const auto rows = std::make_shared<std::vector<std::byte>>(count * row_bytes);
  tensor.assembly->Write(0, 1, first, count, rows->data());
  quantize::Matrix matrix = quantize::Matrix::Of(*tensor.format, *rows, width);
  matrix.read = [rows, read = matrix.read](int64_t row, float* values) { read(row, values); };
  return matrix;
}

void ReleaseTensor(const StoredTensor& tensor) {
  const Assembly rows = AsRows(tensor);
  rows.Release(0, rows.rows);
}

StoredTensor WithValues(StoredTensor tensor, const Format& format, FileSlice values) {
  tensor.format = &format;
  tensor.data = std::move(values);
  tensor.assembly = nullptr;
  return tensor;
}

StoredTensor Rounded(const StoredTensor& tensor, const Format& format) {
  const auto original = std::make_shared<const Assembly>(AsRows(tensor));
  const int64_t width = tensor.shape.back();
  const int64_t row_bytes = format.Bytes(width);
  Assembly rounded = {original->rows, 1, static_cast<int>(row_bytes)};
  rounded.original = original;
  rounded.convert = [from = tensor.format, &format, width, row_bytes](Bytes bytes, std::byte* out) {
    const quantize::Matrix rows = quantize::Matrix::Of(*from, bytes, width);
    if (!format.quantized()) return WriteBf16(rows, out);
    const std::span blocks(out, rows.rows * row_bytes);
    // Every scale is then NaN, which fails the step that reads it.
    if (!WriteBlocks(rows, format, blocks).ok()) std::ranges::fill(blocks, std::byte{0xFF});
  };
  StoredTensor result = WithValues(tensor, format, {});
  result.assembly = std::make_shared<Assembly>(std::move(rounded));
  return result;
}

bool IsRoundedAtLoad(const StoredTensor& tensor, const Format& loaded) {
  return loaded.quantized() && &loaded != tensor.format;
}

absl::Status CheckRounding(const StoredTensor& tensor, const Format& format) {
  constexpr float kHeldByAll = 65504;
  const int64_t rows = AsRows(tensor).rows;
  std::vector<float> values(tensor.shape.back());
  std::vector<std::byte> blocks(format.Bytes(std::ssize(values)));
  for (int64_t first = 0; first < rows; first += Assembly::kTileRows) {
    const auto tile = ReadRows(tensor, first, std::min(Assembly::kTileRows, rows - first));
    for (int64_t row = 0; row < tile.rows; ++row) {
      tile.read(row, values.data());
      if (std::ranges::all_of(values, [](float x) { return std::abs(x) <= kHeldByAll; })) continue;
      RETURN_IF_ERROR(WriteBlocks(quantize::Matrix::Of(values, tile.width), format, blocks));
    }
  }
  ReleaseTensor(tensor);
  return absl::OkStatus();
}

uint16_t ToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace lathe
