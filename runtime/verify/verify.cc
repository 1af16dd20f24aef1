// Each step runs tuned first, and all that its launches write is kept. Then it runs plain. Wherever
// that reaches a kept value, the two are compared and it goes on from the tuned one, so no error
// passes from launch to launch. Further plain runs round as the tuned kernels may, for the bounds.
#include "runtime/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "runtime/verify/rounding.h"
#include "runtime/verify/written.h"
#include "runtime/workspace.h"
#include "support/status.h"

namespace lathe {
namespace {

using enum Binding::Kind;
using Run = absl::FunctionRef<absl::Status()>;
using Row = std::vector<float>;

// A kernel's error and a simulated one are of the same size, but need not be the same.
constexpr double kMargin = 4;
constexpr int64_t kGeneratedTokens = 4;
constexpr int64_t kWantedRows = 3;

const Kernel& KernelOf(const WatchedLaunch& at) { return at.program.kernels[at.launch.kernel]; }

Comparison::Site SiteOf(const WatchedLaunch& at) {
  return {KernelOf(at).name, at.launch.label, TensorsOf(at.program, at.launch)};
}

bool Multiplies(const Cost& cost) { return cost.row_operations + cost.position_operations > 0; }

// A mask gives minus infinity, and an argmax has -1 for NaN.
bool IsSound(float x, Binding::Kind kind) {
  return kind == kChoices ? x >= 0 : std::isfinite(x) || (kind == kScores && x < 0);
}

double Distance(double a, double b) { return a == b ? 0 : std::abs(a - b); }

// One result of a tuned launch.
struct Result {
  Comparison origin;
  Binding binding;
  double least_error = 0;  // As shares of a value's size, and
  double step = 0;         // of its row's largest.
  Written found;
  Written expected;
  std::map<int32_t, double> noise;  // The most that rounding changed a value of each row.
};

Comparison CompareRow(const Result& result, int32_t position, double typical_noise) {
  Comparison worst = result.origin;
  worst.position = position;
  const Binding::Kind kind = result.binding.kind;
  const Row& found = result.found.rows.at(position);
  const auto unsound = std::ranges::find_if(found, [&](float x) { return !IsSound(x, kind); });
  const auto plain = result.expected.rows.find(position);
  const bool matched = plain != result.expected.rows.end();
  if (!matched) worst.plain.reset();
  if (unsound != found.end()) {
    worst.column = unsound - found.begin();
    worst.found = kind == kChoices ? NAN : *unsound;
    worst.expected = matched ? plain->second[worst.column] : NAN;
    worst.error = INFINITY;
    return worst;
  }
  if (!matched) return worst;

  const Row& expected = plain->second;
  const double own_noise = result.noise.contains(position) ? result.noise.at(position) : 0;
  const bool exact = result.binding.content != Binding::Content::kAny;
  if (exact && own_noise > 0) return worst;  // A near tie.
  double squares = 0;
  double largest = 0;
  for (const double x : expected) {
    if (!std::isfinite(x)) continue;
    squares += x * x;
    largest = std::max(largest, std::abs(x));
  }
  const double common = kMargin * std::max(own_noise, typical_noise) + result.step * largest +
                        result.least_error * std::sqrt(squares / std::ssize(expected));
  const auto consider = [&](int64_t column, double ours, double theirs, double roundings) {
    const double size = std::isfinite(theirs) ? std::abs(theirs) : 0;
    const double bound = exact ? 0 : roundings * (common + result.least_error * size);
    const double error = std::isnan(theirs) ? INFINITY : Distance(ours, theirs);
    if (error == 0 || (worst.error > 0 && !(error / bound > worst.error / worst.bound))) return;
    std::tie(worst.column, worst.found, worst.expected) = std::tuple(column, ours, theirs);
    std::tie(worst.error, worst.bound) = std::tuple(error, bound);
  };
  if (kind == kChoices) {
    const auto choice = static_cast<size_t>(found[0]);
    consider(choice, choice < expected.size() ? expected[choice] : -INFINITY,
             std::ranges::max(expected), 2);
  } else {
    for (size_t i = 0; i < found.size(); ++i) consider(i, found[i], expected[i], 1);
  }
  return worst;
}

void KeepWorse(Comparison& worst, Comparison other) {
  const auto share = [](const Comparison& c) { return c.error == 0 ? 0 : c.error / c.bound; };
  const auto rank = [&](const Comparison& c) { return std::pair(std::isinf(c.error), share(c)); };
  if (worst.phase.empty() || rank(other) > rank(worst)) worst = std::move(other);
}

// One step, on both sides.
class Step {
 public:
  absl::Status RunTuned(const WatchedLaunch& at, Run run) {
    RETURN_IF_ERROR(run());
    const Program& program = at.program;
    const Phase* phase = at.workspace.shape().phase;
    const Kernel& kernel = KernelOf(at);
    const Comparison origin = {.phase = phase == &program.prefill  ? "prefill"
                                        : phase == &program.decode ? "decode"
                                                                   : "greedy",
                               .launch = &at.launch - phase->launches.data(),
                               .device = kernel.device,
                               .tuned = SiteOf(at)};
    for (const Binding& binding : at.launch.bindings) {
      if (Multiplies(kernel.cost) && binding.kind == Factor(kernel.cost)) {
        arithmetic_[NameOf(program, binding)] = kernel.cost.arithmetic;
      }
      if (binding.written == 0) continue;
      if (binding.identity != 0) by_identity_.emplace(binding.identity, results_.size());
      Result& result = results_.emplace_back(origin, binding, LeastError(kernel.cost.arithmetic));
      ASSIGN_OR_RETURN(result.found, Written::Read(at, binding));
      if (binding.kind != kCache) continue;
      // The least difference may round a cached value the other way.
      if (program.caches[binding.value].f16) result.least_error += 0x1p-10;
      if (program.caches[binding.value].int8) result.step = 1.0 / 127;
    }
    return absl::OkStatus();
  }

  absl::Status RunExact(const WatchedLaunch& at, Run run) {
    RETURN_IF_ERROR(run());
    return Rejoin(at, [&](const Binding& binding, const Written& own, Result* result) {
      const auto sound = [&](float x) { return IsSound(x, binding.kind); };
      const bool finite = std::ranges::all_of(
          own.rows, [&](const auto& row) { return std::ranges::all_of(row.second, sound); });
      if (!finite && !first_unsound_) first_unsound_ = SiteOf(at);
      if (!result || result->origin.plain) return;
      result->origin.plain = finite ? SiteOf(at) : first_unsound_;
      result->expected.rows = own.rows;
    });
  }

  absl::Status RunRounded(const WatchedLaunch& at, Run run, int way) {
    RETURN_IF_ERROR(WithRoundedInput(at, run, way));
    return Rejoin(at, [](const Binding&, const Written& own, Result* result) {
      if (!result) return;
      for (const auto& [position, row] : own.rows) {
        if (!result->expected.rows.contains(position)) continue;
        const Row& exact = result->expected.rows.at(position);
        double& noise = result->noise[position];
        for (size_t i = 0; i < row.size(); ++i) noise = std::max(noise, Distance(row[i], exact[i]));
      }
    });
  }

  void Judge(Verification& verification) const {
    Comparison& worst = verification.worst;
    const Comparison* unchecked = nullptr;
    for (const Result& result : results_) {
      if (!worst.agrees() && result.origin.launch != worst.launch) break;
      ++(result.origin.plain ? verification.compared : verification.unmatched);
      // Rounding may by chance leave a narrow row as it was, so none counts as quieter than most.
      std::vector<double> noises;
      for (const auto& [position, noise] : result.noise) noises.push_back(noise);
      std::ranges::sort(noises);
      const double typical = noises.empty() ? 0 : noises[(noises.size() - 1) / 2];
      for (const auto& [position, row] : result.found.rows) {
        KeepWorse(worst, CompareRow(result, position, typical));
      }
      if (!worst.agrees()) continue;
      if (!result.origin.plain) {
        if (unchecked == nullptr) unchecked = &result.origin;
      } else if (unchecked != nullptr && unchecked->launch != result.origin.launch) {
        unchecked = nullptr;
      }
    }
    if (!worst.agrees() && unchecked != nullptr && unchecked->launch != worst.launch) {
      verification.suspect = unchecked->tuned;
    }
  }

 private:
  // What a kernel multiplies its rows with. Both programs know it by the same name.
  static Binding::Kind Factor(const Cost& cost) {
    return cost.row_operations > 0 ? kWeight : kCache;
  }
  static const std::string& NameOf(const Program& program, const Binding& factor) {
    return factor.kind == kWeight ? program.weights[factor.value].source
                                  : program.caches[factor.value].name;
  }

  // Shows each of a plain launch's results, alone and with each tuned one that is the same value.
  // That one then takes its place.
  absl::Status Rejoin(const WatchedLaunch& at,
                      absl::FunctionRef<void(const Binding&, const Written&, Result*)> see) {
    for (const Binding& binding : at.launch.bindings) {
      if (binding.written == 0) continue;
      buffers_[{binding.kind, binding.value}] = binding;
      ASSIGN_OR_RETURN(const Written own, Written::Read(at, binding));
      see(binding, own, nullptr);
      for (auto [it, end] = by_identity_.equal_range(binding.identity); it != end; ++it) {
        Result& result = results_[it->second];
        const bool choices = result.binding.kind == kChoices;
        if (!choices && result.binding.written != binding.written) continue;
        see(binding, own, &result);
        if (!choices) result.found.Replace(at, binding);
      }
    }
    return absl::OkStatus();
  }

  absl::Status WithRoundedInput(const WatchedLaunch& at, Run run, int way) {
    const Cost& cost = KernelOf(at).cost;
    std::string_view arithmetic = "f32";
    bool chooses = false;
    for (const Binding& binding : at.launch.bindings) {
      chooses |= binding.written > 0 && binding.content != Binding::Content::kAny;
      if (!Multiplies(cost) || binding.kind != Factor(cost)) continue;
      const auto known = arithmetic_.find(NameOf(at.program, binding));
      if (known != arithmetic_.end()) arithmetic = known->second;
    }
    if (!chooses && !Multiplies(cost) && cost.state_bytes == 0) return run();

    const Binding& first = at.launch.bindings.front();
    const Binding& input = buffers_.at({first.kind, first.value});
    ASSIGN_OR_RETURN(const Written exact, Written::Read(at, input));
    Written rounded = exact;
    for (auto& [position, row] : rounded.rows) {
      chooses ? Nudge(row, way, position) : Round(row, arithmetic, way, position);
    }
    rounded.Replace(at, input);
    RETURN_IF_ERROR(run());
    exact.Replace(at, input);
    return absl::OkStatus();
  }

  std::vector<Result> results_;  // In the tuned program's order.
  std::multimap<int64_t, size_t> by_identity_;
  std::map<std::string, std::string> arithmetic_;                 // By weight or cache.
  std::map<std::pair<Binding::Kind, int64_t>, Binding> buffers_;  // As plain ops last wrote them.
  std::optional<Comparison::Site> first_unsound_;
};

// Logits that are not finite fail a step, but by then the watcher has seen where they came from.
absl::Status Watch(Engine& engine, const Extension& step, bool greedy, LaunchWatcher watcher) {
  engine.set_watcher(std::move(watcher));
  const absl::Status status =
      greedy ? engine.StepGreedily({&step, 1}, nullptr) : engine.Step({&step, 1}, nullptr);
  engine.set_watcher(nullptr);
  return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

}  // namespace

absl::StatusOr<Verification> Verify(Engine& tuned, Engine& plain, std::span<const int32_t> tokens) {
  const int64_t generated = std::min(kGeneratedTokens, std::ssize(tokens) / 2);
  const SequenceId ours = tuned.NewSequence();
  const SequenceId theirs = plain.NewSequence();
  Verification verification;
  while (!tokens.empty() && verification.worst.agrees()) {
    // Each step is one chunk. Decode takes two rows, then one, and then chooses without logits.
    const int64_t left = std::ssize(tokens);
    const int64_t rows =
        std::min(left > generated ? left - generated : (left > 3 ? 2 : 1), tuned.footprint().chunk);
    Extension extension = {ours, tokens.first(rows), std::min(rows, kWantedRows),
                           left <= generated};
    tokens = tokens.subspan(rows);

    Step step;
    RETURN_IF_ERROR(Watch(tuned, extension, left == 1, std::bind_front(&Step::RunTuned, &step)));
    const SequenceId before = plain.Fork(theirs);
    extension.sequence = theirs;
    RETURN_IF_ERROR(Watch(plain, extension, false, std::bind_front(&Step::RunExact, &step)));
    for (int way = 0; way < kRoundings; ++way) {
      extension.sequence = plain.Fork(before);
      RETURN_IF_ERROR(Watch(plain, extension, false, [&](const WatchedLaunch& at, Run run) {
        return step.RunRounded(at, run, way);
      }));
      plain.Drop(extension.sequence);
    }
    plain.Drop(before);
    step.Judge(verification);
  }
  tuned.Drop(ours);
  plain.Drop(theirs);
  return verification;
}

}  // namespace lathe
