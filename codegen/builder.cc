#include "codegen/builder.h"

#include "codegen/emitter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace lathe::emit {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;
using Kind = Type::Kind;

mlir::OpBuilder& Builder() { return Emitter::Current().builder(); }

template <typename Op, typename... Arguments>
Op Create(Arguments&&... arguments) {
  return Op::create(Builder(), Builder().getUnknownLoc(), std::forward<Arguments>(arguments)...);
}

template <typename Op, typename... Arguments>
Val Result(Arguments&&... arguments) {
  return Create<Op>(std::forward<Arguments>(arguments)...)->getResult(0);
}

Type Common(Val a, Val b) { return (a.literal() ? b : a).type()[std::max(a.lanes(), b.lanes())]; }

template <typename IntegerOp, typename FloatOp = IntegerOp>
Val Binary(Val a, Val b) {
  const Type type = Common(a, b);
  const mlir::Value left = a.As(type).value();
  const mlir::Value right = b.As(type).value();
  if (type.kind == Kind::kFloat) return Result<FloatOp>(left, right);
  return Builder().createOrFold<IntegerOp>(Builder().getUnknownLoc(), left, right);
}

Val Compare(Val a, Val b, arith::CmpIPredicate integers, arith::CmpFPredicate floats) {
  const Type type = Common(a, b);
  const mlir::Value left = a.As(type).value();
  const mlir::Value right = b.As(type).value();
  return type.kind == Kind::kFloat ? Result<arith::CmpFOp>(floats, left, right)
                                   : Result<arith::CmpIOp>(integers, left, right);
}

llvm::SmallVector<mlir::Value> Values(std::span<const Val> values) {
  return llvm::map_to_vector(values, std::mem_fn(&Val::value));
}

}  // namespace

Type Val::type() const {
  if (literal()) return std::holds_alternative<double>(content_) ? F32 : I64;
  auto vector = mlir::dyn_cast<mlir::VectorType>(held().getType());
  const mlir::Type element = vector ? vector.getElementType() : held().getType();
  if (!element.isIntOrFloat()) return Pointer;
  const Kind kind = element.isInteger() ? Kind::kInteger
                    : element.isBF16()  ? Kind::kBfloat
                                        : Kind::kFloat;
  return Type{kind,
              static_cast<int>(element.getIntOrFloatBitWidth())}[vector ? vector.getDimSize(0) : 1];
}

Val Val::As(Type type) const {
  if (!literal()) {
    return lanes() == type.lanes ? *this : Result<mlir::vector::BroadcastOp>(ToMlir(type), held());
  }
  const auto* integer = std::get_if<int64_t>(&content_);
  mlir::TypedAttr constant;
  if (type.kind == Kind::kInteger) {
    constant = Builder().getIntegerAttr(
        ToMlir(type[1]), llvm::APInt(64, std::get<int64_t>(content_)).trunc(type.bits));
  } else {
    constant = Builder().getFloatAttr(
        ToMlir(type[1]), integer ? static_cast<double>(*integer) : std::get<double>(content_));
  }
  if (type.lanes > 1) {
    constant = mlir::DenseElementsAttr::get(mlir::cast<mlir::VectorType>(ToMlir(type)),
                                            mlir::Attribute(constant));
  }
  return Result<arith::ConstantOp>(constant);
}

Val operator+(Val a, Val b) {
  if (a.type() != Pointer) return Binary<arith::AddIOp, arith::AddFOp>(a, b);
  return Result<LLVM::GEPOp>(ToMlir(Pointer), ToMlir(I8), a.value(), mlir::ValueRange(b.value()));
}

Val operator-(Val a, Val b) {
  return a.type() == Pointer ? a + (0 - b) : Binary<arith::SubIOp, arith::SubFOp>(a, b);
}

Val operator*(Val a, Val b) { return Binary<arith::MulIOp, arith::MulFOp>(a, b); }
Val operator/(Val a, Val b) { return Binary<arith::DivUIOp, arith::DivFOp>(a, b); }
Val operator%(Val a, Val b) { return Binary<arith::RemUIOp>(a, b); }
Val operator&(Val a, Val b) { return Binary<arith::AndIOp>(a, b); }
Val operator|(Val a, Val b) { return Binary<arith::OrIOp>(a, b); }
Val operator^(Val a, Val b) { return Binary<arith::XOrIOp>(a, b); }
Val operator<<(Val a, Val b) { return Binary<arith::ShLIOp>(a, b); }
Val operator>>(Val a, Val b) { return Binary<arith::ShRUIOp>(a, b); }
Val ShiftRightSigned(Val a, Val b) { return Binary<arith::ShRSIOp>(a, b); }

Val operator<(Val a, Val b) {
  return Compare(a, b, arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT);
}

Val operator<=(Val a, Val b) {
  return Compare(a, b, arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE);
}

Val Equal(Val a, Val b) {
  return Compare(a, b, arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ);
}

Val Select(Val condition, Val yes, Val no) {
  Type type = Common(yes, no);
  type.lanes = std::max(type.lanes, condition.lanes());
  return Result<arith::SelectOp>(condition.value(), yes.As(type).value(), no.As(type).value());
}

Val Min(Val a, Val b) {
  const Type type = Common(a, b);
  a = a.As(type);
  b = b.As(type);
  return type.kind == Kind::kFloat ? Select(a < b, a, b) : Binary<arith::MinSIOp>(a, b);
}

Val Max(Val a, Val b) {
  const Type type = Common(a, b);
  a = a.As(type);
  b = b.As(type);
  return type.kind == Kind::kFloat ? Select(a > b, a, b) : Binary<arith::MaxSIOp>(a, b);
}

Val Sqrt(Val x) { return Result<LLVM::SqrtOp>(x.value()); }

Val Fma(Val a, Val b, Val c) {
  Type type = Common(a, b);
  type.lanes = std::max(type.lanes, c.lanes());
  const auto operands = Values(std::array{a.As(type), b.As(type), c.As(type)});
  return Result<LLVM::FMulAddOp>(operands[0], operands[1], operands[2]);
}

Val Convert(Val x, Type element) {
  const Type from = x.type();
  if (from[1] == element) return x;
  const mlir::Type to = ToMlir(element[from.lanes]);
  const bool wider = element.bits > from.bits;
  if (from.kind != element.kind) {
    return from.kind == Kind::kInteger ? Result<arith::SIToFPOp>(to, x.value())
                                       : Result<arith::FPToSIOp>(to, x.value());
  }
  if (from.kind == Kind::kInteger) {
    return wider ? Result<arith::ExtSIOp>(to, x.value()) : Result<arith::TruncIOp>(to, x.value());
  }
  return wider ? Result<arith::ExtFOp>(to, x.value()) : Result<arith::TruncFOp>(to, x.value());
}

Val ZeroExtend(Val x, Type element) {
  if (x.type()[1] == element) return x;
  return Result<arith::ExtUIOp>(ToMlir(element[x.lanes()]), x.value());
}

Val Bitcast(Val x, Type element) {
  const Type to = element[x.lanes() * x.type().bits / element.bits];
  return to == x.type() ? x : Result<LLVM::BitcastOp>(ToMlir(to), x.value());
}

Val Iota(Type type) {
  llvm::SmallVector<llvm::APInt> numbers;
  for (int i = 0; i < type.lanes; ++i) numbers.emplace_back(type.bits, i);
  if (type.lanes == 1) return Val(0).As(type);
  return Result<arith::ConstantOp>(
      mlir::DenseElementsAttr::get(mlir::cast<mlir::VectorType>(ToMlir(type)), numbers));
}

Val Lane(Val vector, int index) {
  return vector.lanes() == 1 ? vector
                             : Result<mlir::vector::ExtractOp>(vector.value(), int64_t{index});
}

Val Concatenate(std::span<const Val> parts) {
  if (parts.size() == 1) return parts[0];
  Vals scalars;
  for (const Val part : parts) {
    for (int i = 0; i < part.lanes(); ++i) scalars.push_back(Lane(part, i));
  }
  return Result<mlir::vector::FromElementsOp>(ToMlir(scalars[0].type()[std::ssize(scalars)]),
                                              Values(scalars));
}

Val Permute(Val vector, int lanes, llvm::function_ref<int(int)> source) {
  if (lanes == 1) return Lane(vector, source(0));
  const auto mask =
      llvm::map_to_vector(llvm::seq(lanes), [&](int i) -> int64_t { return source(i); });
  return Result<mlir::vector::ShuffleOp>(vector.value(), vector.value(), llvm::ArrayRef(mask));
}

Val Zip(Val a, Val b, int run, bool upper) {
  const int lanes = a.lanes();
  if (lanes == run) return upper ? b : a;
  const auto mask = llvm::map_to_vector(llvm::seq(lanes), [&](int i) -> int64_t {
    const int turn = (i + (upper ? lanes : 0)) / run;
    return turn % 2 * lanes + turn / 2 * run + i % run;
  });
  return Result<mlir::vector::ShuffleOp>(a.value(), b.value(), llvm::ArrayRef(mask));
}

Val Fold(Val vector, Val (*combine)(Val, Val), int lanes) {
  for (int half = vector.lanes() / 2; half >= lanes; half /= 2) {
    const Val low = Permute(vector, half, [](int i) { return i; });
    vector = combine(low, Permute(vector, half, [half](int i) { return half + i; }));
  }
  return vector;
}

Val Load(Type type, Val address) { return Result<LLVM::LoadOp>(ToMlir(type), address.value(), 1); }

void Store(Val address, Val value) { Create<LLVM::StoreOp>(value.value(), address.value(), 1); }

void Prefetch(Val address) {
  Create<LLVM::Prefetch>(address.value(), /*rw=*/0U, /*hint=*/3U, /*cache=*/1U);
}

Val Intrinsic(const std::string& name, Type result, const Vals& operands) {
  return Result<LLVM::CallIntrinsicOp>(ToMlir(result), Builder().getStringAttr(name),
                                       Values(operands));
}

Val Pin(Val vector) {
  const InstructionSet& instructions = Emitter::Current().instructions();
  if (instructions.portable) return vector;
  const llvm::StringRef in_register = instructions.Has("neon") ? "=w,0" : "=v,0";
  return Result<LLVM::InlineAsmOp>(ToMlir(vector.type()), mlir::ValueRange(vector.value()),
                                   llvm::StringRef(""), in_register,
                                   /*has_side_effects=*/true, false, LLVM::TailCallKind::None,
                                   LLVM::AsmDialectAttr(), mlir::ArrayAttr());
}

void For(Val begin, Val end, int64_t step, Vals& carried, llvm::function_ref<void(Val)> body) {
  const auto bounds = Values(std::array<Val, 3>{begin, end, step});
  auto loop = Create<scf::ForOp>(
      bounds[0], bounds[1], bounds[2], Values(carried),
      [&](mlir::OpBuilder&, mlir::Location, mlir::Value index, mlir::ValueRange arguments) {
        carried.assign(arguments.begin(), arguments.end());
        body(index);
        Create<scf::YieldOp>(Values(carried));
      });
  carried.assign(loop.result_begin(), loop.result_end());
}

void For(Val begin, Val end, int64_t step, llvm::function_ref<void(Val)> body) {
  Vals nothing;
  For(begin, end, step, nothing, body);
}

void If(Val condition, llvm::function_ref<void()> yes, llvm::function_ref<void()> no) {
  auto branch = Create<scf::IfOp>(condition.value(), /*withElseRegion=*/static_cast<bool>(no));
  const mlir::OpBuilder::InsertionGuard guard(Builder());
  Builder().setInsertionPoint(branch.thenYield());
  yes();
  if (no) {
    Builder().setInsertionPoint(branch.elseYield());
    no();
  }
}

}  // namespace lathe::emit
