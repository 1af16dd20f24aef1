#include "runtime/chunk.h"

#include <algorithm>
#include <limits>

#include "support/arithmetic.h"

namespace lathe {
namespace {

constexpr int64_t kAutomaticRows = 512;
constexpr int64_t kAutomaticScoreBytes = 256 << 20;
constexpr int64_t kLogitBytes = 32 << 20;

int64_t SpanWith(int64_t span, const Chunk::Row& row) {
  return std::max(span, RoundUp(int64_t{row.position} + 1, kPagePositions));
}

int64_t LogitRowBytes(const Program& program) { return program.logits_stride * sizeof(float); }

}  // namespace

ChunkBuffers::ChunkBuffers(const Program& program, const Phase& phase, int64_t rows, int64_t span,
                           int64_t logit_rows)
    : capacity(RoundUp(rows, program.row_multiple)),
      row_bytes(CappedProduct(phase.row_bytes, capacity)),
      score_bytes(CappedProduct(CappedProduct(phase.score_bytes, capacity), span)),
      logit_bytes(CappedProduct(LogitRowBytes(program), logit_rows)) {}

ChunkLimits::ChunkLimits(const Program& program, const RunOptions& options)
    : rows(options.chunk > 0 ? options.chunk : kAutomaticRows),
      wanted_rows(CeilDiv(kLogitBytes, LogitRowBytes(program))),
      score_bytes(options.chunk > 0 ? std::numeric_limits<int64_t>::max() : kAutomaticScoreBytes) {}

bool Chunk::HasRoom(const Row& row, const Program& program, const ChunkLimits& limits) const {
  if (rows() == limits.rows) return false;
  if (row.wanted && std::ssize(wanted) == limits.wanted_rows) return false;
  const int64_t wider = SpanWith(span, row);
  return rows() < program.row_multiple ||
         ChunkBuffers(program, program.prefill, rows() + 1, wider, 0).score_bytes <=
             limits.score_bytes;
}

void Chunk::Add(const Row& row) {
  if (row.wanted) {
    wanted.push_back(static_cast<int32_t>(rows()));
    wanted_rows.push_back(row);
  }
  tokens.push_back(row.token);
  positions.push_back(row.position);
  pages.push_back(row.pages);
  span = SpanWith(span, row);
}

void Chunk::Clear() {
  tokens.clear();
  positions.clear();
  pages.clear();
  wanted.clear();
  wanted_rows.clear();
  span = 0;
}

}  // namespace lathe
