#include "runtime/grammar/numbers.h"

#include <algorithm>
#include <charconv>

namespace lathe::grammar {
namespace {

using State = Automaton::State;

Automaton::Edge On(int32_t character, int64_t to) { return {{character, character}, to}; }

struct Digits {
  explicit Digits(std::string_view text) : negative(text.starts_with('-')) {
    text.remove_prefix(negative);
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(std::min(whole.size() + 1, text.size()));
  }

  bool negative;
  std::string_view whole;
  std::string_view fraction;
};

// How far a text has been compared with the bound.
struct Comparison {
  static Comparison Named(int64_t name) {
    return {name / 12, static_cast<int>(name / 4 % 3) - 1, (name & 2) != 0, (name & 1) != 0};
  }
  int64_t name() const { return digits * 12 + (order + 1) * 4 + negative * 2 + in_fraction; }

  int64_t digits = 0;  // Of this part, as long as they matter.
  int order = 0;       // Of the magnitudes: the first difference.
  bool negative = false;
  bool in_fraction = false;
};

int OrderOf(int64_t a, int64_t b) { return (a > b) - (a < b); }

}  // namespace

std::string DecimalOf(double number) {
  char text[400];  // The least double has 324 places.
  return {
      text,
      std::to_chars(text, std::end(text), number == 0 ? 0 : number, std::chars_format::fixed).ptr};
}

Automaton NumbersFrom(std::string_view bound_text, bool upward, Budget& budget) {
  const Digits bound(bound_text);
  const auto describe = [&](int64_t name) {
    const Comparison now = Comparison::Named(name);
    const std::string_view part = now.in_fraction ? bound.fraction : bound.whole;
    const int64_t size = part.size();
    // Of whole parts, the longer is the larger.
    const int order = now.in_fraction || now.digits == size ? now.order : OrderOf(now.digits, size);

    const bool bound_goes_on = now.in_fraction ? now.digits < size : !bound.fraction.empty();
    const int magnitude = order == 0 && bound_goes_on ? -1 : order;
    const int side = (now.negative == bound.negative ? magnitude : 1) * (now.negative ? -1 : 1);
    State state = {side != (upward ? -1 : 1)};

    if (name == Comparison().name()) {
      state.edges.push_back(On('-', Comparison{.negative = true}.name()));
    }
    if (!now.in_fraction) {
      state.edges.push_back(On('.', Comparison{0, order, now.negative, true}.name()));
    }
    for (char digit = '0'; digit <= '9'; ++digit) {
      Comparison next = now;
      if (now.order == 0) next.order = OrderOf(digit, now.digits < size ? part[now.digits] : '0');
      next.digits = now.in_fraction && next.order != 0 ? 0 : std::min(now.digits, size) + 1;
      state.edges.push_back(On(digit, next.name()));
    }
    return state;
  };
  return Automaton::Explore(Comparison().name(), describe, budget);
}

std::optional<Automaton> MultiplesOf(std::string_view divisor_text, Budget& budget) {
  int64_t divisor = 0;
  for (const char digit : divisor_text) {
    if (digit == '.') continue;
    divisor = divisor * 10 + (digit - '0');
    if (divisor > kLargestDivisor) return std::nullopt;
  }
  // Both are scaled by the divisor's places. A state is a remainder, and 0 or 1 + the places read.
  const int64_t places = Digits(divisor_text).fraction.size();
  const auto describe = [&](int64_t name) {
    const int64_t remainder = name % divisor, stage = name / divisor;
    int64_t scaled = remainder;
    for (int64_t i = std::max<int64_t>(stage, 1); i <= places; ++i) scaled = scaled * 10 % divisor;
    State state = {scaled == 0};
    if (stage == 0) state.edges = {On('-', name), On('.', divisor + remainder)};
    if (stage > places) return State{state.accepts, {On('0', name)}};
    for (int digit = 0; digit <= 9; ++digit) {
      const int64_t next_stage = stage == 0 ? 0 : stage + 1;
      state.edges.push_back(
          On('0' + digit, next_stage * divisor + (remainder * 10 + digit) % divisor));
    }
    return state;
  };
  return Automaton::Explore(0, describe, budget);
}

}  // namespace lathe::grammar
