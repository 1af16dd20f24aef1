// Which part of a dump or of a listing to show. Only the whole parses back.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "support/labels.h"

namespace lathe {

// What is left empty lets everything pass.
struct View {
  LayerSet layers;
  std::string phase;   // "prefill", "decode" or "greedy".
  std::string kernel;  // A kernel's name or, if none has that name, a part of names and labels.
  bool fold = false;   // Of layers that are alike, only the first.

  bool filters() const { return !layers.empty() || !phase.empty() || !kernel.empty(); }
  bool whole() const { return !filters() && !fold; }

  // Whether an op or a launch passes. `exact` says that some kernel is named as `kernel` is.
  bool Shows(std::string_view its_phase, std::string_view name, std::string_view label,
             bool exact) const {
    const bool named =
        exact ? name == kernel : name.find(kernel) != name.npos || Mentions(label, kernel);
    return named && (phase.empty() || its_phase == phase || its_phase == "forward") &&
           (layers.empty() || layers.contains(LayerOf(label)));
  }

  static absl::Status NothingPasses() {
    return absl::InvalidArgumentError(
        "nothing at this stage matches --layer, --phase and --kernel; "
        "`--stage plan --fold` shows what there is");
  }
};

}  // namespace lathe
