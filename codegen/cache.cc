#include "codegen/cache.h"

#include "codegen/math.h"

namespace lathe::emit {

CacheView::CacheView(const Task& task, mlir::Value cache)
    : type_(mlir::cast<graph::CacheType>(cache.getType())),
      element_(type_.getElement().isF32()   ? F32
               : type_.getElement().isF16() ? I16
                                            : I8),
      pages_(task.pages),
      offset_(task.places.at(cache)) {}

Val CacheView::Head(Val row, Val page, Val head) const {
  const Val start = Load(Pointer, Load(Pointer, pages_ + row * 8) + page * 8);
  return start + offset_ + head * head_bytes();
}

Val CacheView::Address(Val head, Val slot, Val dimension) const {
  const int bytes = element_.bits / 8;
  return type_.getKeys() ? head + dimension * (kPagePositions * bytes) + slot * bytes
                         : head + slot * (type_.getHeadSize() * bytes) + dimension * bytes;
}

Val CacheView::Scale(Val head, Val slot) const {
  return head + kPagePositions * type_.getHeadSize() + slot * 4;
}

Val CacheView::Read(Val address, int lanes) const {
  const Val stored = Load(element_[lanes], address);
  return f16() ? HalfToFloat(stored) : Convert(stored, F32);
}

void CacheView::Write(Val row, Val position, Val column, Val values) const {
  const Val head = Head(row, position / kPagePositions, column / type_.getHeadSize());
  const Val first = Address(head, position % kPagePositions, column % type_.getHeadSize());
  const Val stored = f16() ? FloatToHalf(values) : Convert(values, element_);
  if (!type_.getKeys()) return Store(first, stored);
  for (int i = 0; i < values.lanes(); ++i) Store(Address(first, 0, i), Lane(stored, i));
}

void CacheView::Quantize(Val row, Val position, Val column, int lanes,
                         llvm::function_ref<Val(Val column)> values) const {
  const Val end = column + type_.getHeadSize();
  Vals bits = {Val(0).As(I32[lanes])};
  For(column, end, lanes, bits,
      [&](Val i) { bits[0] = Max(bits[0], Bitcast(Abs(values(i)), I32)); });
  // The floor keeps the inverse finite.
  const Val largest = Max(0x1p-100, LargestMagnitude(Bitcast(bits[0], F32)));
  const Val head = Head(row, position / kPagePositions, column / type_.getHeadSize());
  Store(Scale(head, position % kPagePositions), NanUnlessFinite(largest, largest / 127));
  For(column, end, lanes,
      [&](Val i) { Write(row, position, i, RoundToInteger(values(i) * (127 / largest))); });
}

}  // namespace lathe::emit
