// Tries one seed's model on one target. run.py calls it, with the stand-in for any GPU.
#include <iostream>
#include <set>

#include "tests/random/plants.h"
#include "tests/random/schedule.h"
#include "tests/random/trial.h"

namespace lathe {
namespace {

absl::Status Judge(const Verification& verification) {
  const Comparison& c = verification.worst;
  std::cout << "against -O0: " << verification.compared << " results, of which the worst errs by "
            << (c.error == 0 ? 0 : c.error / c.bound) << " bounds\n";
  if (c.agrees() && verification.compared > 0) return absl::OkStatus();
  return Invalid("kernel ", c.tuned.kernel, " (", c.tuned.label, "), launch ", c.launch, " of ",
                 c.phase, " on device ", c.device, ", gives ", c.found, " at position ", c.position,
                 ", column ", c.column, ", where -O0 gives ", c.expected, " and the bound is ",
                 c.bound);
}

absl::Status Try(uint64_t seed, const std::string& target, const std::set<std::string>& plants) {
  Dice dice(seed);
  ASSIGN_OR_RETURN(const Trial trial, Trial::Draw(dice, target));
  const Program& program = trial.program();
  Guard guard(program);
  RETURN_IF_ERROR(guard.CheckLoads());

  std::vector<Text> texts = RandomTexts(dice, trial.length(), program.vocabulary);
  const std::span<const int32_t> tokens = texts[0].tokens;
  ASSIGN_OR_RETURN(const auto simple, trial.StartSimply(trial.checkpoint()));
  ASSIGN_OR_RETURN(const Verification verification, trial.Compare(*simple, tokens));
  RETURN_IF_ERROR(Judge(verification));
  for (Text& text : texts) RETURN_IF_ERROR(ComputeLogits(*simple, text));

  ASSIGN_OR_RETURN(const auto engine, trial.StartRandomly(dice));
  const int64_t rows = program.gpus.empty() ? 300 + trial.length() : 2 * trial.length();
  RETURN_IF_ERROR(RunSchedule(dice, *engine, guard, texts, rows));
  std::cout << "guarded: " << guard.launches() << " launches\n";

  if (plants.contains("products")) RETURN_IF_ERROR(PlantWrongProducts(trial, tokens.first(24)));
  if (plants.contains("overruns")) RETURN_IF_ERROR(PlantOverruns(trial));
  return absl::OkStatus();
}

}  // namespace
}  // namespace lathe

int main(int count, char** words) {
  if (count < 3) {
    std::cerr << "usage: random_model SEED TARGET [products] [overruns]\n";
    return 2;
  }
  std::cout << std::unitbuf;  // So that a crash loses nothing.
  const absl::Status status =
      lathe::Try(std::stoull(words[1]), words[2], {words + 3, words + count});
  if (!status.ok()) std::cout << "FAILED: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
