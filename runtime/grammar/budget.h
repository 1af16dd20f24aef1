// Bounds the time and memory that compiling one grammar, or judging one token, may take.
#pragma once

#include <cstdint>
#include <string_view>

namespace lathe::grammar {

// Once it has run out, what spends from it stops early with a wrong result, which must be dropped.
class Budget {
 public:
  // A step makes or visits about one state, edge or subschema.
  static constexpr int64_t kSteps = 4'000'000;

  explicit Budget(int64_t steps = kSteps) : left_(steps) {}

  bool Spend(int64_t steps = 1) { return (left_ -= steps) >= 0; }
  // For comparing or copying it.
  bool SpendOn(std::string_view text) { return Spend(1 + static_cast<int64_t>(text.size() / 64)); }
  bool exhausted() const { return left_ < 0; }

 private:
  int64_t left_;
};

}  // namespace lathe::grammar
