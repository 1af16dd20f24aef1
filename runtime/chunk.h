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

// Where in the journal a chunk's rows lie. See runtime/journal.h.
struct JournalPlace {
  bool operator==(const JournalPlace&) const = default;

  int64_t start = 0;
  int64_t capacity = 0;   // Of the chunk that wrote them. Zero if there are none.
  bool replays = false;   // Only the state's launches run, over that chunk's rows from
  int64_t first_row = 0;  // this one on.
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
    bool whole = false;  // Of an extension that is.
    bool journaled = false;
    const float* features = nullptr;  // Null stands for zeros.
    float* taps = nullptr;            // Null if they are not needed.
  };

  // Neighbouring rows of one sequence, at the positions from `begin` up to `end`.
  struct Part {
    CachedSequence* sequence = nullptr;
    int64_t begin = 0;
    int64_t end = 0;
    size_t extension = 0;
  };

  // For `count` such rows, from this one's position on. An empty chunk has room for any.
  bool HasRoom(const Row& row, int64_t count, const Program& program,
               const ChunkLimits& limits) const;
  void Add(const Row& row);
  void Clear();
  int64_t rows() const { return std::ssize(tokens); }
  bool RunsDecode(const Program& program) const {
    return !whole && (program.phases_differ ? generated : rows() <= program.decode_rows);
  }

  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<const float*> features;
  std::vector<float*> taps;
  std::vector<Part> parts;
  std::vector<int32_t> wanted;  // Indexes of rows.
  std::vector<Row> wanted_rows;
  int64_t span = 0;
  bool generated = false;  // Of the last row, and of all where the phases differ.
  bool whole = false;      // Of any row.
  bool journaled = false;  // Of all rows.
  JournalPlace journal;
};

}  // namespace lathe
