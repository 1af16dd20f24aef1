#include "codegen/emitter.h"

#include <utility>

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace lathe::emit {
namespace {

namespace LLVM = mlir::LLVM;

thread_local Emitter* current = nullptr;

}  // namespace

bool InstructionSet::Has(std::string_view feature) const {
  return !portable && llvm::is_contained(features, feature);
}

Emitter::Emitter(mlir::ModuleOp module, InstructionSet instructions)
    : symbols_(module),
      builder_(module.getContext()),
      instructions_(std::move(instructions)),
      outer_(std::exchange(current, this)) {}

Emitter::~Emitter() { current = outer_; }

Emitter& Emitter::Current() { return *current; }

void Emitter::Define(const std::string& name, std::span<const Type> parameters, Body body) {
  if (symbols_.lookup(name) != nullptr) return;
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  mlir::MLIRContext* context = builder_.getContext();
  const mlir::Location location = builder_.getUnknownLoc();
  const auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context),
                                                llvm::map_to_vector(parameters, ToMlir));
  builder_.clearInsertionPoint();
  auto function = LLVM::LLVMFuncOp::create(builder_, location, name, type);
  symbols_.insert(function);
  function.setVisibility_(LLVM::Visibility::Hidden);
  function.setNoUnwind(true);
  // Or else half of the spilled vectors would straddle two cache lines.
  function.setPassthroughAttr(
      builder_.getArrayAttr({builder_.getStrArrayAttr({"alignstack", "64"})}));
  function.setTuneCpu(llvm::StringRef(instructions_.tune));
  if (!instructions_.features.empty()) {
    function.setTargetFeaturesAttr(
        LLVM::TargetFeaturesAttr::get(context, "+" + llvm::join(instructions_.features, ",+")));
  }
  builder_.setInsertionPointToStart(function.addEntryBlock(builder_));
  body(Vals(function.args_begin(), function.args_end()));
  LLVM::ReturnOp::create(builder_, location, mlir::ValueRange());
  // Left in a loop, these would take more of the stack on every turn.
  function.walk([&](LLVM::AllocaOp slot) {
    slot->moveBefore(&function.front().front());
    slot.getArraySize().getDefiningOp()->moveBefore(slot);
  });
}

Val Emitter::Table(std::span<const float> values) {
  const mlir::Location location = builder_.getUnknownLoc();
  const auto content = mlir::DenseElementsAttr::get(
      mlir::RankedTensorType::get(std::ssize(values), builder_.getF32Type()),
      llvm::ArrayRef(values.data(), values.size()));
  // Named by its content, so that all its users share one copy.
  const llvm::ArrayRef<char> bytes = content.getRawData();
  const std::string name =
      "table" + llvm::utohexstr(llvm::xxh3_64bits(llvm::StringRef(bytes.data(), bytes.size())) +
                                values.size());
  auto global = symbols_.lookup<LLVM::GlobalOp>(name);
  if (!global) {
    mlir::OpBuilder detached(builder_.getContext());
    global = LLVM::GlobalOp::create(
        detached, location, LLVM::LLVMArrayType::get(builder_.getF32Type(), values.size()),
        /*isConstant=*/true, LLVM::Linkage::Private, name, content, /*alignment=*/64);
    symbols_.insert(global);
  }
  return LLVM::AddressOfOp::create(builder_, location, global).getResult();
}

Val Emitter::OnStack(Val value) {
  const Val slot = LLVM::AllocaOp::create(builder_, builder_.getUnknownLoc(), ToMlir(Pointer),
                                          ToMlir(value.type()), Val(1).value())
                       .getResult();
  Store(slot, value);
  return slot;
}

void Subroutine(const std::string& name, const Vals& arguments, Emitter::Body body) {
  Emitter& emitter = Emitter::Current();
  const std::string symbol = name + emitter.instructions().suffix;
  emitter.Define(symbol, llvm::map_to_vector(arguments, std::mem_fn(&Val::type)), body);
  const auto operands = llvm::map_to_vector(arguments, std::mem_fn(&Val::value));
  LLVM::CallOp::create(emitter.builder(), emitter.builder().getUnknownLoc(), mlir::TypeRange(),
                       symbol, operands);
}

mlir::Type ToMlir(Type type) {
  mlir::OpBuilder& builder = Emitter::Current().builder();
  if (type.lanes > 1) return mlir::VectorType::get(type.lanes, ToMlir(type[1]));
  if (type == Pointer) return LLVM::LLVMPointerType::get(builder.getContext());
  if (type == F16) return builder.getF16Type();
  if (type == F32) return builder.getF32Type();
  if (type == Bf16) return builder.getBF16Type();
  return builder.getIntegerType(type.bits);
}

}  // namespace lathe::emit
