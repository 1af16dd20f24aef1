// The rows of a step that are computed together, and what bounds their number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lathe/options.h"
#include "runtime/program.h"

namespace lathe {

// The buffers that a phase needs for `rows` rows over `span` positions, in bytes.
struct ChunkBuffers {
  ChunkBuffers(const Program& program, const Phase& phase, int64_t rows, int64_t span,
               int64_t result_rows);

  int64_t capacity;  // In rows; see Binding.
  int64_t row_bytes;
  int64_t score_bytes;
  int64_t result_bytes;  // Logits, or the greedy phase's choices.
};

struct CachedSequence;

struct ChunkLimits {
  ChunkLimits(const Program& program, const RunOptions& options);

  int64_t rows;
  int64_t wanted_rows;
  int64_t score_bytes;  // Rows that only fill up Program::row_multiple may pass it.
};

// Laid out as kernels read it. Clearing keeps the memory.
struct Chunk {
  struct Row {
    int32_t token = 0;
    int32_t position = 0;
    CachedSequence* sequence = nullptr;
    bool wanted = false;
    bool generated = false;
    size_t extension = 0;  // Where in the batch it came from.
    int64_t index = 0;
  };

  // Neighbouring rows of one sequence, at the positions from `begin` up to `end`.
  struct Part {
    CachedSequence* sequence = nullptr;
    int64_t begin = 0;
    int64_t end = 0;
  };

  // An empty chunk has room for any row.
  bool HasRoom(const Row& row, const Program& program, const ChunkLimits& limits) const;
  void Add(const Row& row);
  void Clear();
  int64_t rows() const { return std::ssize(tokens); }
  bool RunsDecode(const Program& program) const {
    return program.phases_differ ? generated : rows() <= program.decode_rows;
  }

  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<Part> parts;
  std::vector<int32_t> wanted;  // Indexes of rows.
  std::vector<Row> wanted_rows;
  int64_t span = 0;
  bool generated = false;  // Of the last row, and of all where the phases differ.
};

}  // namespace lathe
