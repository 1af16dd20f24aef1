#include "codegen/gpu/threads.h"

#include "codegen/emitter.h"
#include "codegen/gpu/accesses.h"
#include "ir/simt/simt.h"

namespace lathe::gpu {
namespace {

mlir::OpBuilder& Builder() { return Emitter::Current().builder(); }

template <typename Op>
mlir::ResultRange Create(mlir::TypeRange results, const Vals& operands,
                         llvm::ArrayRef<mlir::NamedAttribute> attributes = {}) {
  const auto values = llvm::map_to_vector(operands, std::mem_fn(&Val::value));
  return Op::create(Builder(), Builder().getUnknownLoc(), results, values, attributes)
      ->getResults();
}

template <typename Op>
Val Id() {
  return Convert(Create<Op>(ToMlir(I32), {})[0], I64);
}

Val Word(Val index) { return Convert(index.value(), I32); }

mlir::NamedAttribute Stride(Tile tile) {
  return {"stride", Builder().getI32IntegerAttr(tile.stride)};
}

}  // namespace

Val Thread() { return Id<simt::ThreadIdOp>(); }
Val Group() { return Id<simt::GroupIdOp>(); }
Val Subgroup() { return Id<simt::SubgroupIdOp>(); }
void Barrier() { Create<simt::BarrierOp>({}, {}); }

// Through shared memory and in a fixed order, so the subgroup's width cannot matter.
Team Workgroup(int threads, Scratch& shared) {
  constexpr int kParts = 16;
  return {Thread(), threads, [threads, &shared](Val x, Team::Combine combine) {
            const Val all = shared.Take(4 * threads);
            const Val parts = shared.Take(4 * kParts);
            const int each = threads / kParts;
            SharedStore(all + Thread() * 4, x);
            Barrier();
            If(Thread() < kParts, [&] {
              const Val own = SharedLoad(x.type()[each], all + Thread() * (4 * each));
              SharedStore(parts + Thread() * 4, Fold(own, combine));
            });
            Barrier();
            return Fold(SharedLoad(x.type()[kParts], parts), combine);
          }};
}

Val SharedLoad(Type type, Val offset) {
  Vals words;
  ForAccesses(type.bits * type.lanes / 32, [&](int first, int count) {
    const llvm::SmallVector<mlir::Type> types(count, ToMlir(I32));
    for (const mlir::Value word : Create<simt::SharedLoadOp>(types, {Word(offset + 4 * first)})) {
      words.emplace_back(word);
    }
  });
  return Bitcast(Concatenate(words), type[1]);
}

void SharedStore(Val offset, Val value) {
  const Val words = Bitcast(value, I32);
  ForAccesses(words.lanes(), [&](int first, int count) {
    Vals operands = {Word(offset + 4 * first)};
    for (int i = 0; i < count; ++i) operands.push_back(Lane(words, first + i));
    Create<simt::SharedStoreOp>({}, operands);
  });
}

void CopyAsync(Val offset, Val address) { Create<simt::CopyAsyncOp>({}, {Word(offset), address}); }

void WaitForCopies() {
  Create<simt::WaitCopiesOp>({}, {});
  Barrier();
}

Val DotBytes(Val sums, Val words, Val word) {
  Vals results;
  for (int i = 0; i < sums.lanes(); ++i) {
    results.emplace_back(
        Create<simt::DotOp>(ToMlir(I32), {Lane(words, i), word, Lane(sums, i)})[0]);
  }
  return Concatenate(results);
}

Val ZeroTile() { return Create<simt::TileZeroOp>(Builder().getType<simt::TileCType>(), {})[0]; }

Val LoadLeftTile(Tile tile) {
  return Create<simt::TileLoadOp>(Builder().getType<simt::TileAType>(), {Word(tile.offset)},
                                  Stride(tile))[0];
}

Val LoadRightTile(Tile tile, bool transposed) {
  llvm::SmallVector<mlir::NamedAttribute> attributes = {Stride(tile)};
  if (transposed) attributes.emplace_back("transposed", Builder().getUnitAttr());
  return Create<simt::TileLoadOp>(Builder().getType<simt::TileBType>(), {Word(tile.offset)},
                                  attributes)[0];
}

Val MultiplyTiles(Val left, Val right, Val sum) {
  return Create<simt::TileMultiplyOp>(sum.value().getType(), {left, right, sum})[0];
}

void StoreTile(Tile tile, Val sum) {
  Create<simt::TileStoreOp>({}, {Word(tile.offset), sum}, Stride(tile));
}

Val MultiplySparse(Val left, Val masks, Val right, Val sums) {
  const Val all = Concatenate(Vals{left, right, sums, masks});
  Vals words;
  for (int i = 0; i < all.lanes(); ++i) words.push_back(Lane(all, i));
  const llvm::SmallVector<mlir::Type> types(sums.lanes(), ToMlir(I32));
  const mlir::ResultRange results = Create<simt::SparseMultiplyOp>(types, words);
  words.clear();
  for (const mlir::Value word : results) words.emplace_back(word);
  return Concatenate(words);
}

}  // namespace lathe::gpu
