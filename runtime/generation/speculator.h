// A model's drafter at work: asks it for as much as pays, and switches it off if it fails.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/generation/draft_controller.h"
#include "runtime/generation/drafter.h"

namespace lathe {

// One generation's dealings with the speculator.
struct DraftRequest {
  Draft draft;                    // Its `wanted` is the most that the reply has room for.
  std::optional<int64_t> length;  // In place of the speculator's own. 0 is none.
  std::span<const int32_t> end_tokens;
  int64_t read = 0;            // The length of the text when the drafter last saw it.
  Guesses guesses;             // The answer.
  double reading_seconds = 0;  // Spent on catching up since then.
};

class Speculator {
 public:
  using Clock = std::function<double()>;  // In seconds.

  Speculator();

  // The drafter that belongs to the present engine, or null. With a `length` of 0, each round's is
  // chosen by measuring.
  void Load(std::unique_ptr<Drafter> drafter, int64_t length);
  // One that takes its place, unless null, and outlasts engines.
  void Supply(std::unique_ptr<Drafter> drafter);
  void set_clock(Clock clock) { clock_ = std::move(clock); }

  double Now() const { return clock_(); }
  // Empty if there is no drafter.
  std::string name() const { return seat().drafter ? seat().drafter->name() : ""; }
  // Why the drafter was switched off, or empty.
  const std::string& failure() const { return seat().failure; }
  bool active() const { return seat().drafter && failure().empty(); }
  // Whether the drafter wants the target's taps.
  bool follows() const { return active() && !supplied_.drafter; }

  // Begins a round in which each request has a row of its own. Leaves each text as it was. The
  // drafter may take `reading_rows` to catch up with the texts.
  void Propose(std::span<DraftRequest* const> batch, int64_t vocabulary,
               int64_t reading_rows = std::numeric_limits<int64_t>::max());
  void Follow(std::span<const Progress> batch);
  void SwitchOff(const absl::Status& cause);
  // Is told how the round went.
  DraftController& controller() { return seat().controller; }

  // What happens to the target's sequences.
  void Fork(int64_t sequence, int64_t copy);
  void Truncate(int64_t sequence, int64_t length);
  void Drop(int64_t sequence);

 private:
  struct Seat {
    std::unique_ptr<Drafter> drafter;
    DraftController controller;
    std::string failure;
  };

  Seat& seat() { return supplied_.drafter ? supplied_ : loaded_; }
  const Seat& seat() const { return supplied_.drafter ? supplied_ : loaded_; }
  // Unset where the controller chooses.
  std::optional<int64_t> FixedLength(const DraftRequest& request) const;
  // Fills the requests' guesses. `length` is for those that have no fixed one.
  absl::Status Ask(std::span<DraftRequest* const> batch, int64_t length, int64_t vocabulary,
                   int64_t reading_rows);

  Seat loaded_;
  Seat supplied_;
  int64_t length_ = 0;
  Clock clock_;
};

}  // namespace lathe
