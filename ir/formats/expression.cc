#include "ir/formats/expression.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lathe {

Expression::Expression(int constant)
    : Expression(Node{.low = constant, .high = constant, .value = static_cast<float>(constant)}) {}

Expression Expression::OfPlane(int plane, int period, bool integer, int64_t low, int64_t high) {
  return Expression(Node{Kind::kPlane, plane, period, integer, low, high, {}});
}

Expression Expression::Lookup(std::vector<int> table, const Expression& index, int span) {
  const auto [low, high] = table.empty() ? std::ranges::minmax({0}) : std::ranges::minmax(table);
  const int period = span == 1 ? index.period() : 1;
  return Expression(
      Node{Kind::kLookup, 0, period, true, low, high, {index}, 0, std::move(table), span});
}

Expression Expression::Masked(const Expression& kept, const Expression& mask) {
  const auto [low, high] = std::minmax({kept.low(), kept.high(), int64_t{0}});
  return Expression(Node{Kind::kMasked, 0, 1, true, low, high, {kept, mask}});
}

Expression Expression::Combine(Kind kind, const Expression& a, const Expression& b, int64_t low,
                               int64_t high) {
  const int period = std::gcd(a.period(), b.period());
  const bool integer = a.integer() && b.integer();
  if (period == 0 && integer) return static_cast<int>(low);
  if (period == 0) return kind == Kind::kAdd ? a.value() + b.value() : a.value() * b.value();
  return Expression(Node{kind, 0, period, integer, low, high, {a, b}});
}

Expression operator+(const Expression& a, const Expression& b) {
  using Kind = Expression::Kind;
  if (a.IsConstant(0)) return b;
  if (b.IsConstant(0)) return a;
  // Constants meet, so that undoing a zero point, as in (q - 8) + 8, leaves the bare plane.
  if (a.kind() == Kind::kAdd && a.right().kind() == Kind::kConstant &&
      b.kind() == Kind::kConstant) {
    return a.left() + (a.right() + b);
  }
  if (a.kind() == Kind::kLookup && a.span() == 1 && b.kind() == Kind::kConstant && b.integer()) {
    std::vector<int> table = a.table();
    for (int& entry : table) entry += static_cast<int>(b.low());
    return Expression::Lookup(std::move(table), a.index());
  }
  return Expression::Combine(Kind::kAdd, a, b, a.low() + b.low(), a.high() + b.high());
}

Expression operator*(const Expression& a, const Expression& b) {
  if (a.IsConstant(1) || b.IsConstant(0)) return b;
  if (b.IsConstant(1) || a.IsConstant(0)) return a;
  const auto [low, high] =
      std::minmax({a.low() * b.low(), a.low() * b.high(), a.high() * b.low(), a.high() * b.high()});
  return Expression::Combine(Expression::Kind::kMultiply, a, b, low, high);
}

}  // namespace lathe
