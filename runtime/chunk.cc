#include "runtime/chunk.h"

#include <algorithm>
#include <limits>

#include "runtime/phase.h"
#include "support/arithmetic.h"

namespace lathe {
namespace {

constexpr int64_t kAutomaticRows = 512;
constexpr int64_t kAutomaticScoreBytes = 256 << 20;
constexpr int64_t kLogitBytes = 32 << 20;

int64_t SpanWith(int64_t span, const Chunk::Row& row) {
  return std::max(span, RoundUp(int64_t{row.position} + 1, kPagePositions));
}

}  // namespace

ChunkBuffers::ChunkBuffers(const Program& program, const Phase& phase, int64_t rows, int64_t span,
                           int64_t result_rows)
    : capacity(RoundUp(rows, program.row_multiple)),
      row_bytes(CappedProduct(phase.row_bytes, capacity)),
      score_bytes(CappedProduct(CappedProduct(phase.score_bytes, capacity), span)),
      result_bytes(CappedProduct(ResultRowBytes(program, phase), result_rows)) {}

ChunkLimits::ChunkLimits(const Program& program, const RunOptions& options)
    : rows(options.chunk > 0 ? options.chunk : kAutomaticRows),
      wanted_rows(CeilDiv(kLogitBytes, ResultRowBytes(program, program.prefill))),
      score_bytes(options.chunk > 0 ? std::numeric_limits<int64_t>::max() : kAutomaticScoreBytes) {}

bool Chunk::HasRoom(const Row& row, const Program& program, const ChunkLimits& limits) const {
  if (rows() == 0) return true;
  if (rows() == limits.rows) return false;
  if (program.phases_differ) {
    if (row.generated != generated || (generated && rows() == program.decode_rows)) return false;
  }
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
  if (parts.empty() || parts.back().sequence != row.sequence || parts.back().end != row.position) {
    parts.push_back({row.sequence, row.position});
  }
  parts.back().end = int64_t{row.position} + 1;
  generated = row.generated;
  span = SpanWith(span, row);
}

void Chunk::Clear() {
  tokens.clear();
  positions.clear();
  parts.clear();
  wanted.clear();
  wanted_rows.clear();
  span = 0;
}

}  // namespace lathe
