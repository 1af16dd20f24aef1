// The small arithmetic in which a weight format gives its codes, scales and offsets.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <vector>

namespace lathe {

// An immutable tree over a format's planes. Its value depends on a weight's index in the block.
class Expression {
 public:
  enum class Kind : uint8_t { kConstant, kPlane, kAdd, kMultiply, kLookup, kMasked };

  // Constants are implicit, so that a description reads as `q - 8` or `d * 0.25`.
  // NOLINTBEGIN(google-explicit-constructor)
  Expression(int constant);
  Expression(std::floating_point auto constant)
      : Expression(Node{.integer = false, .value = static_cast<float>(constant)}) {}
  // NOLINTEND(google-explicit-constructor)
  static Expression OfPlane(int plane, int period, bool integer, int64_t low, int64_t high);
  // table[index]. With a `span`, the table is a codebook: an index picks an entry of that many
  // values, one for each of the weights that share the index.
  static Expression Lookup(std::vector<int> table, const Expression& index, int span = 1);
  // Pair-wise 4:8 sparsity. Of the four pairs in each eight weights, the two that `mask` names take
  // the next four values of `kept`, in order, and the others are zero. So the planes of `kept` have
  // a period of 2, and `mask` is a plane with a period of 8.
  static Expression Masked(const Expression& kept, const Expression& mask);

  friend Expression operator+(const Expression& a, const Expression& b);
  friend Expression operator*(const Expression& a, const Expression& b);
  friend Expression operator-(const Expression& a) { return a * -1; }
  friend Expression operator-(const Expression& a, const Expression& b) { return a + -b; }

  Kind kind() const { return node_->kind; }
  int plane() const { return node_->plane; }
  const Expression& left() const { return node_->operands[0]; }
  const Expression& right() const { return node_->operands[1]; }
  float value() const { return node_->value; }  // Of a constant.
  const Expression& index() const { return node_->operands[0]; }
  const std::vector<int>& table() const { return node_->table; }
  int span() const { return node_->span; }
  const Expression& kept() const { return node_->operands[0]; }
  const Expression& mask() const { return node_->operands[1]; }
  // How many neighbouring weights share one value; 0 for a constant.
  int period() const { return node_->period; }
  bool integer() const { return node_->integer; }
  // The range of an integer expression.
  int64_t low() const { return node_->low; }
  int64_t high() const { return node_->high; }
  bool IsConstant(float number) const { return kind() == Kind::kConstant && value() == number; }

 private:
  struct Node {
    Kind kind = Kind::kConstant;
    int plane = 0;
    int period = 0;
    bool integer = true;
    int64_t low = 0;
    int64_t high = 0;
    std::vector<Expression> operands;
    float value = 0;
    std::vector<int> table;
    int span = 1;
  };
  explicit Expression(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  static Expression Combine(Kind kind, const Expression& a, const Expression& b, int64_t low,
                            int64_t high);

  std::shared_ptr<const Node> node_;
};

// The pairs that a mask keeps, counted from 0 to 3, with first < second. Its four bits are those of
// NVIDIA's sparse tensor cores.
struct KeptPairs {
  int first;
  int second;

  constexpr int mask() const { return first | second << 2; }
  // Every mask has a meaning: pairs that are out of order are moved into it.
  static constexpr KeptPairs Of(int mask) {
    const int second = mask < 4 ? 1 : mask >> 2;
    return {(mask & 3) < second ? mask & 3 : 0, second};
  }
};

}  // namespace lathe
