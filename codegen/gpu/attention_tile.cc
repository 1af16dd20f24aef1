#include "codegen/gpu/attention_tile.h"

#include "codegen/gpu/heads.h"

namespace lathe::gpu {
namespace {

constexpr int kSide = AttentionTile::kSide;

// Up to two chunks are unrolled, which lets the last be short.
void ForChunks(int64_t size, Vals& carried, AttentionTile::Fill body) {
  if (size > 2 * kSide) return For(0, size, kSide, carried, [&](Val chunk) { body(chunk, kSide); });
  for (int chunk = 0; chunk < size; chunk += kSide) {
    body(chunk, std::min<int>(kSide, RoundUp(size - chunk, 16)));
  }
}

}  // namespace

AttentionTile::AttentionTile(Task& task, const GpuTarget& target, const Dot& dot,
                             const Shape& shape, Val live_queries)
    : dot_(dot), shape_(shape), product_(target, dot, shape.queries, live_queries) {
  const int stride = kSide * element_bytes() + TileProduct::kSkew;
  const int products_stride = kSide * 4 + TileProduct::kSkew;
  left_ = {task.scratch.Take(shape.queries * stride), stride};
  right_ = {task.scratch.Take(std::max(kSide * stride, shape.queries * products_stride)), stride};
  products_ = {right_.offset, products_stride};
  exchange_ = task.scratch.Take(4 * kThreads);
}

Vals AttentionTile::Start(Val maximum, Val sum) const {
  Vals state = {maximum.As(F32), Select(Thread() < shape_.queries, sum.As(F32), 0)};
  state.resize(2 + CeilDiv(shape_.value_size, kSide), Val(0).As(F32[columns()]));
  return state;
}

void AttentionTile::Add(Vals& state, Val seen, Fill queries_and_keys, Fill values) const {
  Vals sums = product_.Zeros();
  ForChunks(shape_.key_size, sums, [&](Val chunk, int depth) {
    queries_and_keys(chunk, depth);
    Multiply(sums, depth, shape_.transposed);
  });
  const Val scores = Select(seen, Own(sums) * shape_.scale, kHidden);
  const Val factor = Raise(state[0], AcrossQuery(Fold(scores, Max), Max));
  const Val shares = Select(seen, Exp(scores - state[0]), 0);
  state[1] = Fma(state[1], factor, Fold(shares, Sum));
  SharedStore(left_.At(OwnQuery(), OwnColumn() * element_bytes()).offset, dot_.Record(shares));

  // The chunks' outputs take turns at the front, so that this loop need not be unrolled.
  Vals outputs(state.begin() + 2, state.end());
  ForChunks(shape_.value_size, outputs, [&](Val chunk, int depth) {
    values(chunk, depth);
    sums = product_.Zeros();
    Multiply(sums, kSide, /*transposed=*/false);
    outputs[0] = Fma(outputs[0], factor, Own(sums));
    std::ranges::rotate(outputs, outputs.begin() + 1);
    Barrier();
  });
  std::ranges::copy(outputs, state.begin() + 2);
}

void AttentionTile::StoreOutput(const Vals& state, Val address, Val factor) const {
  for (int chunk = 0; chunk < shape_.value_size; chunk += kSide) {
    for (int i = 0; i < columns(); i += kPiece) {
      const Val d = OwnColumn() + (chunk + i);
      const Val piece = Permute(state[2 + chunk / kSide], kPiece, [&](int j) { return i + j; });
      If(d < shape_.value_size, [&] { Store(address + d * 4, piece * factor); });
    }
  }
}

void AttentionTile::Multiply(Vals& sums, int depth, bool transposed) const {
  WaitForCopies();
  product_.Add(sums, left_, right_, depth, transposed);
  Barrier();
}

// The thread's part of the product. Tiles are opaque, so it comes through shared memory.
Val AttentionTile::Own(const Vals& sums) const {
  product_.Store(sums, products_);
  Barrier();
  return SharedLoad(F32[columns()], products_.At(OwnQuery(), OwnColumn() * 4).offset);
}

Val AttentionTile::AcrossQuery(Val x, Team::Combine combine) const {
  const int parts = kThreads / shape_.queries;
  const Val query = exchange_ + OwnQuery() * (4 * parts);
  SharedStore(query + Thread() / shape_.queries * 4, x);
  Barrier();
  return Fold(SharedLoad(F32[parts], query), combine);
}

}  // namespace lathe::gpu
