#include "codegen/cache.h"

#include "codegen/math.h"

namespace lathe::emit {

CacheView::CacheView(const Task& task, mlir::Value cache)
    : type_(mlir::cast<graph::CacheType>(cache.getType())),
      element_(type_.getElement().isF16() ? I16 : F32),
      pages_(task.pages),
      offset_(task.places.at(cache)) {}

Val CacheView::Head(Val row, Val page, Val head) const {
  const Val start = Load(Pointer, Load(Pointer, pages_ + row * 8) + page * 8);
  return start + offset_ + head * (plan::PageBytes(type_) / type_.getHeads());
}

Val CacheView::Address(Val head, Val slot, Val dimension) const {
  const int bytes = element_.bits / 8;
  return type_.getKeys() ? head + dimension * (kPagePositions * bytes) + slot * bytes
                         : head + slot * (type_.getHeadSize() * bytes) + dimension * bytes;
}

Val CacheView::Read(Val address, int lanes) const {
  const Val stored = Load(element_[lanes], address);
  return element_ == F32 ? stored : HalfToFloat(stored);
}

void CacheView::Write(Val row, Val position, Val column, Val values) const {
  const Val head = Head(row, position / kPagePositions, column / type_.getHeadSize());
  const Val first = Address(head, position % kPagePositions, column % type_.getHeadSize());
  const Val stored = element_ == F32 ? values : FloatToHalf(values);
  if (!type_.getKeys()) return Store(first, stored);
  for (int i = 0; i < values.lanes(); ++i) Store(Address(first, 0, i), Lane(stored, i));
}

}  // namespace lathe::emit
