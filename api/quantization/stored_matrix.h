// Joins a checkpoint's tensors to the quantizer.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "frontends/checkpoint.h"
#include "quantize/encoder.h"

namespace lathe {

int64_t CountValues(std::span<const int64_t> shape);

// `count` rows from `first` on, counted through all of a stack's matrices.
quantize::Matrix ReadRows(const StoredTensor& tensor, int64_t first, int64_t count);

// Takes the tensor out of this process's resident memory. It stays readable.
void ReleaseTensor(const StoredTensor& tensor);

// The same tensor with other values, in one piece.
StoredTensor WithValues(StoredTensor tensor, const Format& format, FileSlice values);

// The tensor in bf16 or a quantized format. Rows are rounded whenever they are read, with nothing
// known of their inputs. Those that the format cannot hold become NaN.
StoredTensor Rounded(const StoredTensor& tensor, const Format& format);

// Whether a program that loads the tensor in this format reads it through Rounded.
bool IsRoundedAtLoad(const StoredTensor& tensor, const Format& loaded);

// Fails where Rounded would give NaN. It reads all of the tensor.
absl::Status CheckRounding(const StoredTensor& tensor, const Format& format);

uint16_t ToBf16(float value);

}  // namespace lathe
