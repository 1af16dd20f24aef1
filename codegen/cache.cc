#include "codegen/cache.h"

#include "codegen/math.h"

namespace lathe::emit {
namespace {

Val Entry(Type type, Val pages, Val row, Val index) {
  return Load(type, Load(Pointer, pages + row * 8) + index * 8);
}

Val IndexOf(const Task& task, TableEntry entry) {
  return task.span / kPagePositions + static_cast<int>(entry);
}

}  // namespace

CacheView::CacheView(const Task& task, mlir::Value cache)
    : type_(mlir::cast<graph::CacheType>(cache.getType())),
      element_(type_.getElement().isF32()   ? F32
               : type_.getElement().isF16() ? I16
                                            : I8),
      pages_(task.pages),
      first_entry_(type_.getWindow() > 0 ? IndexOf(task, TableEntry::kRing) : Val(0)),
      offset_(task.places.at(cache)) {}

Val CacheView::Oldest(Val position) const {
  return type_.getWindow() > 0 ? Max(position + (1 - type_.getWindow()), 0) : Val(0).As(I64);
}

Val CacheView::Head(Val row, Val page, Val head) const {
  const Val start =
      Entry(Pointer, pages_, row, first_entry_.literal() ? page : first_entry_ + page);
  return start + offset_ + head * head_bytes();
}

Val CacheView::Address(Val head, Val slot, Val dimension) const {
  const int bytes = element_.bits / 8;
  return type_.holdsKeys() ? head + dimension * (kPagePositions * bytes) + slot * bytes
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
  if (!type_.holdsKeys()) return Store(first, stored);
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

Val StateView::Before(Val row) const {
  return Entry(Pointer, task_.pages, row, IndexOf(task_, TableEntry::kStateBefore)) + offset_;
}

Val StateView::After(Val row) const {
  return Entry(Pointer, task_.pages, row, IndexOf(task_, TableEntry::kStateAfter)) + offset_;
}

Run SequenceOf(const Task& task, Val row) {
  return {Entry(I64, task.pages, row, IndexOf(task, TableEntry::kFirstRow)),
          Entry(I64, task.pages, row, IndexOf(task, TableEntry::kEndRow))};
}

Val VisibleEnd(const Task& task, Val row, Val position, bool ahead) {
  return ahead ? position + (SequenceOf(task, row).end - row) : position + 1;
}

void ForSequences(const Task& task, llvm::function_ref<void(const Run&, Val)> body) {
  Vals seen = {Val(0).As(I64)};
  For(task.first_row, task.end_row, 1, seen, [&](Val row) {
    const Run whole = SequenceOf(task, row);
    const Val starts = Equal(row, Max(whole.first, task.first_row));
    If(starts, [&] { body({row, Min(whole.end, task.end_row)}, seen[0]); });
    seen[0] = Select(starts, seen[0] + 1, seen[0]);
  });
}

}  // namespace lathe::emit
