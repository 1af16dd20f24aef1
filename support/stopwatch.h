// Times by a clock that is never set back.
#pragma once

#include <chrono>

namespace lathe {

// Since some fixed moment.
inline double SteadySeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Stopwatch {
 public:
  double seconds() const { return SteadySeconds() - start_; }

 private:
  double start_ = SteadySeconds();
};

}  // namespace lathe
