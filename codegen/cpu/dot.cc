#include "codegen/cpu/dot.h"

#include "support/arithmetic.h"

namespace lathe::cpu {

std::unique_ptr<Dot> Dot::For(const Format& format, const Target& target, bool f32) {
  return format.quantized() && !f32 ? IntegerDot(format, target) : FloatDot(format, target, f32);
}

int64_t Dot::RowBytes(int64_t width) const {
  return CeilDiv(width, shape_.run) * shape_.record_bytes;
}

}  // namespace lathe::cpu
