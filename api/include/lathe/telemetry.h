// Public API: what Model::DrainTelemetry gives. As stable as lathe/model.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lathe {

// `part` as a fraction of `whole`, or 0 if nothing was counted.
inline double ShareOf(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

// The slot cache. Each expert that a layer needs counts once, however many rows chose it.
struct ExpertTelemetry {
  double hit_rate() const { return ShareOf(hits, hits + misses); }

  int64_t hits = 0;  // In a slot, or on its way there for a hint.
  int64_t misses = 0;
  int64_t bytes_read = 0;    // Asked of the files, for hints too. The page cache may have had some.
  double stall_seconds = 0;  // Spent waiting for reads, with nothing to compute.
  int64_t evictions = 0;
  int64_t direct_bytes = 0;   // The part of `bytes_read` that bypassed the page cache.
  int64_t advised_bytes = 0;  // Announced to the system before they were read.
};

// How one form of look-ahead did, at one layer or at all. A call is one guess for a step's rows.
struct PilotScore {
  double precision() const { return ShareOf(matched, predicted); }
  double recall() const { return ShareOf(matched, routed); }
  double exact_row_rate() const { return ShareOf(exact_rows, rows); }

  int64_t calls = 0;  // Those that were scored, and their rows.
  int64_t rows = 0;
  int64_t predicted = 0;           // Experts over those rows: that the guess named,
  int64_t routed = 0;              // that the router then chose,
  int64_t matched = 0;             // and both.
  int64_t exact_rows = 0;          // The guess named just the router's experts, in any order.
  std::vector<int64_t> rank_hits;  // For each rank of the guess, the rows whose router chose it.
  double predictor_seconds = 0;    // Spent guessing, over all calls.
  double lead_seconds = 0;         // From each guess to its router's choice, over all calls.
  int64_t skipped_wide_calls = 0;  // Not made, for RunOptions::pilot_max_rows, and their rows.
  int64_t skipped_wide_rows = 0;
  int64_t abandoned = 0;     // Guesses whose router never ran.
  int64_t hints_used = 0;    // Experts prefetched, which the layer then needed
  int64_t hints_wasted = 0;  // or did not.
};

struct PilotForm {
  struct Layer {
    int64_t layer = 0;  // The one whose experts were guessed.
    PilotScore score;
  };
  std::string name;  // "one-step", or "two-step", which first adds the shared expert.
  PilotScore overall;
  std::vector<Layer> layers;  // In the model's order.
};

struct PilotTelemetry {
  std::string mode;              // As RunOptions::pilot.
  bool hinting = false;          // Whether hints are on now, which "auto" decides by measuring.
  std::vector<PilotForm> forms;  // "one-step" is first.
  int64_t k = 0;                 // The ranks of a guess that a hint names.
  int64_t switches = 0;          // How often "auto" turned hints on or off.
};

struct Telemetry {
  std::optional<ExpertTelemetry> experts;  // Unset unless experts are streamed.
  std::optional<PilotTelemetry> pilot;     // Unset unless look-ahead is in use.
};

}  // namespace lathe
