// Bounds the time and memory that compiling one grammar may take.
#pragma once

#include <cstdint>

namespace lathe::grammar {

// Once it has run out, what spends from it stops early with a wrong result, which must be dropped.
class Budget {
 public:
  // A step makes or visits about one state, edge or subschema.
  static constexpr int64_t kSteps = 4'000'000;

  bool Spend(int64_t steps = 1) { return (left_ -= steps) >= 0; }
  bool exhausted() const { return left_ < 0; }

 private:
  int64_t left_ = kSteps;
};

}  // namespace lathe::grammar
