// Where the time of some steps went.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "runtime/program.h"

namespace lathe {

struct Chunk;

// Sums over all the launches of one kernel.
struct KernelProfile {
  // Adds the Kernel::cost of a launch over `rows` of the chunk's rows.
  void Count(const Cost& cost, int64_t rows, const Chunk& chunk);

  struct StageProfile {
    double seconds = 0;
    int64_t tasks = 0;
  };
  std::vector<StageProfile> stages;
  int64_t launches = 0;
  double bytes = 0;
  double operations = 0;
};

// A step is a chain of laps with no gap, each of which is a stage or has a name in `outside`.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kMostSpans = 30'000;

  // It points into the program.
  struct Span {
    enum class Kind : uint8_t { kStep, kHost, kTransfer, kLaunch, kStage };
    Kind kind = Kind::kHost;
    std::string_view name;
    int64_t device = 0;
    int64_t amount = 0;  // A step's or a launch's rows, a transfer's bytes, or a stage's tasks.
    const Launch* launch = nullptr;
    Clock::time_point begin;
    Clock::time_point end;
  };

  // Begins a lap, and gives its time.
  Clock::time_point Start() { return mark_ = Clock::now(); }
  // These end the present lap and begin the next. The first leaves no span.
  Clock::time_point Skip(std::string_view name);
  double Lap(Span span);
  // Keeps a span of several laps, which ends with the last of them.
  void Enclose(Clock::time_point begin, Span span);

  std::vector<KernelProfile> kernels;          // As Program::kernels counts them.
  std::map<std::string_view, double> outside;  // Seconds.
  std::vector<Span> spans;                     // The first kMostSpans, and those around them.
  int64_t dropped_spans = 0;

 private:
  Clock::time_point mark_;
};

}  // namespace lathe
