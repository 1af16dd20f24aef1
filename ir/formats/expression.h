// The small arithmetic in which a weight format gives its codes, scales and offsets.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace lathe {

// An immutable tree over a format's planes. Its value depends on a weight's index in the block.
class Expression {
 public:
  enum class Kind : uint8_t { kConstant, kPlane, kAdd, kMultiply };

  // An integer constant. Implicit, so that a description reads as `q - 8`.
  Expression(int constant);  // NOLINT(google-explicit-constructor)
  static Expression OfPlane(int plane, int period, bool integer, int64_t low, int64_t high);

  friend Expression operator+(const Expression& a, const Expression& b);
  friend Expression operator*(const Expression& a, const Expression& b);
  friend Expression operator-(const Expression& a) { return a * -1; }
  friend Expression operator-(const Expression& a, const Expression& b) { return a + -b; }

  Kind kind() const { return node_->kind; }
  int plane() const { return node_->plane; }
  const Expression& left() const { return node_->operands[0]; }
  const Expression& right() const { return node_->operands[1]; }
  // How many neighbouring weights share one value; 0 for a constant.
  int period() const { return node_->period; }
  bool integer() const { return node_->integer; }
  // The range of an integer expression.
  int64_t low() const { return node_->low; }
  int64_t high() const { return node_->high; }
  bool IsConstant(int64_t value) const { return kind() == Kind::kConstant && low() == value; }

 private:
  struct Node {
    Kind kind = Kind::kConstant;
    int plane = 0;
    int period = 0;
    bool integer = true;
    int64_t low = 0;
    int64_t high = 0;
    std::vector<Expression> operands;
  };
  explicit Expression(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  static Expression Combine(Kind kind, const Expression& a, const Expression& b, int64_t low,
                            int64_t high);

  std::shared_ptr<const Node> node_;
};

}  // namespace lathe
