#include "runtime/chunk.h"

#include <algorithm>
#include <limits>

#include "runtime/phase.h"
#include "support/arithmetic.h"

namespace lathe {
namespace {

constexpr int64_t kAutomaticRows = 512;
// A larger --chunk means the same, and sums of sizes would overflow.
constexpr int64_t kMostRows = std::numeric_limits<int32_t>::max();
constexpr int64_t kAutomaticScoreBytes = 256 << 20;
constexpr int64_t kLogitBytes = 32 << 20;

int64_t SpanWith(int64_t span, const Chunk::Row& row, int64_t count) {
  return std::max(span, RoundUp(row.position + count, kPagePositions));
}

}  // namespace

ChunkBuffers::ChunkBuffers(const Program& program, const Phase& phase, int64_t rows, int64_t span,
                           int64_t result_rows)
    : capacity(RoundUp(rows, program.row_multiple)),
      row_bytes(CappedProduct(phase.row_bytes, capacity)),
      score_bytes(CappedProduct(CappedProduct(phase.score_bytes, capacity), span)),
      result_bytes(CappedProduct(ResultRowBytes(program, phase), result_rows)) {}

ChunkLimits::ChunkLimits(const Program& program, const RunOptions& options)
    : rows(options.chunk > 0 ? std::min(options.chunk, kMostRows) : kAutomaticRows),
      wanted_rows(CeilDiv(kLogitBytes, ResultRowBytes(program, program.prefill))),
      score_bytes(options.chunk > 0 ? std::numeric_limits<int64_t>::max() : kAutomaticScoreBytes) {}

bool Chunk::HasRoom(const Row& row, int64_t count, const Program& program,
                    const ChunkLimits& limits) const {
  if (rows() == 0) return true;
  const int64_t total = rows() + count;
  if (total > limits.rows || row.journaled != journaled) return false;
  if (program.phases_differ) {
    if (row.generated != generated || (generated && total > program.decode_rows)) return false;
  }
  if (row.wanted && std::ssize(wanted) + count > limits.wanted_rows) return false;
  const int64_t wider = SpanWith(span, row, count);
  return total <= program.row_multiple ||
         ChunkBuffers(program, program.prefill, total, wider, 0).score_bytes <= limits.score_bytes;
}

void Chunk::Add(const Row& row) {
  if (row.wanted) {
    wanted.push_back(static_cast<int32_t>(rows()));
    wanted_rows.push_back(row);
  }
  tokens.push_back(row.token);
  positions.push_back(row.position);
  features.push_back(row.features);
  taps.push_back(row.taps);
  if (parts.empty() || parts.back().sequence != row.sequence || parts.back().end != row.position) {
    parts.push_back({.sequence = row.sequence, .begin = row.position, .extension = row.extension});
  }
  parts.back().end = int64_t{row.position} + 1;
  generated = row.generated;
  whole |= row.whole;
  journaled = row.journaled;
  span = SpanWith(span, row, 1);
}

void Chunk::Clear() {
  tokens.clear();
  positions.clear();
  features.clear();
  taps.clear();
  parts.clear();
  wanted.clear();
  wanted_rows.clear();
  span = 0;
  whole = false;
  journal = {};
}

}  // namespace lathe
