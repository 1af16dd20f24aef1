// A thin layer over MLIR's builders, so that a schedule reads as loops and arithmetic. Every
// function here appends to the function that the thread's current Emitter is defining.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace lathe::emit {

// A scalar type, or with more than one lane a vector of it: F32[8].
struct Type {
  enum class Kind : uint8_t { kInteger, kFloat, kBfloat, kPointer };
  Kind kind;
  int bits;
  int lanes = 1;

  constexpr Type operator[](int64_t count) const { return {kind, bits, static_cast<int>(count)}; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type I8{Type::Kind::kInteger, 8};
inline constexpr Type I16{Type::Kind::kInteger, 16};
inline constexpr Type I32{Type::Kind::kInteger, 32};
inline constexpr Type I64{Type::Kind::kInteger, 64};
inline constexpr Type F16{Type::Kind::kFloat, 16};
inline constexpr Type F32{Type::Kind::kFloat, 32};
inline constexpr Type Bf16{Type::Kind::kBfloat, 16};
inline constexpr Type Pointer{Type::Kind::kPointer, 64};

// A value of the generated code. A C++ number takes the type of what it meets, or else I64 or F32;
// a scalar that meets a vector is broadcast.
class Val {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Val() = default;
  Val(mlir::Value value) : content_(value) {}
  Val(std::integral auto number) : content_(static_cast<int64_t>(number)) {}
  Val(std::floating_point auto number) : content_(static_cast<double>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  bool literal() const { return !std::holds_alternative<mlir::Value>(content_); }
  Type type() const;
  int lanes() const { return type().lanes; }
  mlir::Value value() const { return As(type()).held(); }
  // A number as a constant of the type, or a scalar broadcast to its lanes.
  Val As(Type type) const;

 private:
  mlir::Value held() const { return std::get<mlir::Value>(content_); }
  std::variant<mlir::Value, int64_t, double> content_;
};

using Vals = std::vector<Val>;

// A pointer plus an integer moves by bytes. Integer division and >> are unsigned, comparisons are
// signed, and a comparison with NaN is false. No float operation is ever reassociated.
Val operator+(Val a, Val b);
Val operator-(Val a, Val b);
Val operator*(Val a, Val b);
Val operator/(Val a, Val b);
Val operator%(Val a, Val b);
Val operator&(Val a, Val b);
Val operator|(Val a, Val b);
Val operator^(Val a, Val b);
Val operator<<(Val a, Val b);
Val operator>>(Val a, Val b);
Val operator<(Val a, Val b);
Val operator<=(Val a, Val b);
inline Val operator>(Val a, Val b) { return b < a; }
inline Val operator>=(Val a, Val b) { return b <= a; }
Val Equal(Val a, Val b);
Val ShiftRightSigned(Val a, Val b);
Val Select(Val condition, Val yes, Val no);
// Where either is NaN, these give `b`.
Val Min(Val a, Val b);
Val Max(Val a, Val b);
inline Val Sum(Val a, Val b) { return a + b; }
Val Sqrt(Val x);
// a * b + c, rounded once on every CPU that can.
Val Fma(Val a, Val b, Val c);

// Numeric conversion of each lane, with integers as signed.
Val Convert(Val x, Type element);
Val ZeroExtend(Val x, Type element);
// The same bits as lanes of another element type.
Val Bitcast(Val x, Type element);

// 0, 1, 2, ...
Val Iota(Type type);
Val Lane(Val vector, int index);
Val Concatenate(std::span<const Val> parts);
// Lane i of the result is lane source(i) of the vector.
Val Permute(Val vector, int lanes, llvm::function_ref<int(int)> source);
// Runs of `run` lanes from each vector in turn: from their first halves, or their `upper` ones.
Val Zip(Val a, Val b, int run, bool upper);
// Combines the vector's halves until `lanes` are left.
Val Fold(Val vector, Val (*combine)(Val, Val), int lanes = 1);

// On a GPU, an access must be aligned to its size, or to 16 bytes. On a CPU, none needs to be.
Val Load(Type type, Val address);
void Store(Val address, Val value);
void Prefetch(Val address);
Val Intrinsic(const std::string& name, Type result, const Vals& operands);
// The same vector, in a register, computed by here. LLVM cannot move arithmetic across this.
Val Pin(Val vector);

// The body may change `carried`, which holds the final values afterwards.
void For(Val begin, Val end, int64_t step, Vals& carried, llvm::function_ref<void(Val)> body);
void For(Val begin, Val end, int64_t step, llvm::function_ref<void(Val)> body);
inline void For(Val count, llvm::function_ref<void(Val)> body) { For(0, count, 1, body); }
void If(Val condition, llvm::function_ref<void()> yes, llvm::function_ref<void()> no = nullptr);

}  // namespace lathe::emit
