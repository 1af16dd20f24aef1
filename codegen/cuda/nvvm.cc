#include "codegen/cuda/nvvm.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "runtime/program.h"

namespace lathe::cuda {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using mlir::Type;
using mlir::Value;
using Values = llvm::SmallVector<Value, 4>;

constexpr int kGlobalSpace = 1;
constexpr int kSharedSpace = 3;
constexpr int kAmpere = 80;  // The first with asynchronous copies and products 16 deep.
constexpr int kBlackwell = 100;

// A value becomes one register, or a tile those that each thread of a warp holds of it, in the
// order of mma.m16n8k16's operands: four pairs of halves for A, two for B, and four floats for C.
class Lowering {
 public:
  Lowering(simt::KernelOp kernel, int sm, mlir::ModuleOp module)
      : b_(module.getLoc(), module.getContext()), module_(module), sm_(sm) {
    b_.setInsertionPointToEnd(module.getBody());
    llvm::SmallVector<Type> parameters;
    for (const Type type : kernel.getCode().getArgumentTypes()) {
      parameters.push_back(type == i32_ ? i32_ : global_);
    }
    auto function = LLVM::LLVMFuncOp::create(
        b_, kGpuEntry, LLVM::LLVMFunctionType::get(b_.getType<LLVM::LLVMVoidType>(), parameters));
    function.setCConv(LLVM::CConv::PTX_Kernel);
    function.setConvergent(true);
    const std::string threads = std::to_string(kernel.getThreads());
    // Told that two resident workgroups are enough, ptxas spends registers on starting loads early.
    // Left to guess, it aims for many, and interleaves the loads with their uses or spills.
    function.setPassthroughAttr(b_.getArrayAttr({b_.getStrArrayAttr({"nvvm.reqntid", threads}),
                                                 b_.getStrArrayAttr({"nvvm.minctasm", "2"})}));
    b_.setInsertionPointToStart(function.addEntryBlock(b_));

    Bind(kernel.getCode().getArguments(), function.getArguments());
    thread_ = Call("read.ptx.sreg.tid.x", i32_);
    shared_ = Global("shared", i8_, std::max<int>(kernel.getSharedBytes(), 1), kSharedSpace, {});
    Lower(kernel.getCode().front());
    LLVM::ReturnOp::create(b_, mlir::ValueRange());
  }

 private:
  template <typename Op, typename... Arguments>
  Value Make(Arguments&&... arguments) {
    return Op::create(b_, std::forward<Arguments>(arguments)...)->getResult(0);
  }
  Value Int(int32_t value) { return Make<LLVM::ConstantOp>(b_.getI32IntegerAttr(value)); }
  Value Cast(Type type, Value value) { return Make<LLVM::BitcastOp>(type, value); }

  // Calls an NVVM intrinsic. `result` may be null.
  Value Call(const std::string& name, Type result, mlir::ValueRange operands = {}) {
    const auto callee = b_.getStringAttr("llvm.nvvm." + name);
    if (result) return Make<LLVM::CallIntrinsicOp>(result, callee, operands);
    LLVM::CallIntrinsicOp::create(b_, callee, operands);
    return {};
  }
  Values CallForSeveral(const std::string& name, Type type, int count, mlir::ValueRange operands) {
    const llvm::SmallVector<Type> types(count, type);
    const Value all =
        Call(name, LLVM::LLVMStructType::getLiteral(b_.getContext(), types), operands);
    Values results;
    for (int64_t i = 0; i < count; ++i) results.push_back(Make<LLVM::ExtractValueOp>(all, i));
    return results;
  }

  Values Registers(mlir::ValueRange values) {
    Values all;
    for (const Value value : values) llvm::append_range(all, registers_.at(value));
    return all;
  }
  void Bind(mlir::ValueRange values, mlir::ValueRange registers) {
    for (const Value value : values) {
      const Type type = value.getType();
      const int count = mlir::isa<simt::TileAType, simt::TileCType>(type) ? 4
                        : mlir::isa<simt::TileBType>(type)                ? 2
                                                                          : 1;
      registers_[value] = registers.take_front(count);
      registers = registers.drop_front(count);
    }
  }

  //===- Memory ---------------------------------------------------------------------------===//

  Value Global(const std::string& name, Type element, int count, int space, mlir::Attribute data) {
    auto at_top = mlir::OpBuilder::atBlockBegin(module_.getBody());
    return Make<LLVM::AddressOfOp>(LLVM::GlobalOp::create(
        at_top, b_.getLoc(), LLVM::LLVMArrayType::get(element, count), /*isConstant=*/bool(data),
        LLVM::Linkage::Internal, name, data, /*alignment=*/16, space));
  }
  Value Offset(Value base, Value bytes) {
    return Make<LLVM::GEPOp>(base.getType(), i8_, base, mlir::ValueRange(bytes));
  }
  Value Advance(Value base, Value index, int32_t stride) {
    const auto wide = [&](Value value) { return Make<LLVM::SExtOp>(b_.getI64Type(), value); };
    return Offset(base, Make<LLVM::MulOp>(wide(index), wide(Int(stride))));
  }
  // No kernel loads global memory that it stores, so each such load is ld.global.nc.
  Value Load(Type type, Value address, int bytes) {
    return Make<LLVM::LoadOp>(type, address, bytes, /*isVolatile=*/false, /*isNonTemporal=*/false,
                              /*isInvariant=*/address.getType() == global_);
  }
  Values LoadWords(Value address, int count) {
    if (count == 1) return {Load(i32_, address, 4)};
    const Value vector = Load(mlir::VectorType::get(count, i32_), address, 4 * count);
    Values words;
    for (int i = 0; i < count; ++i) words.push_back(Make<LLVM::ExtractElementOp>(vector, Int(i)));
    return words;
  }
  Value Pack(llvm::ArrayRef<Value> elements) {
    if (elements.size() == 1) return elements[0];
    Value vector =
        Make<LLVM::PoisonOp>(mlir::VectorType::get(elements.size(), elements[0].getType()));
    for (auto [i, element] : llvm::enumerate(elements)) {
      vector = Make<LLVM::InsertElementOp>(vector, element, Int(i));
    }
    return vector;
  }
  void StoreWords(Value address, llvm::ArrayRef<Value> words) {
    LLVM::StoreOp::create(b_, Pack(words), address, 4 * words.size());
  }
  void CopyAsync(Value to, Value from) {
    if (sm_ < kAmpere) return StoreWords(to, LoadWords(from, 4));
    Call("cp.async.cg.shared.global.16", {}, {to, from});
  }
  // In global memory, as the constant cache would serve a warp's different indices one by one.
  Value Lookup(mlir::DenseI32ArrayAttr table, Value index) {
    auto [entry, is_new] = tables_.try_emplace(table);
    if (is_new) {
      const mlir::OpBuilder::InsertionGuard guard(b_);
      b_.setInsertionPointAfterValue(shared_);
      const auto data = mlir::DenseElementsAttr::get(
          mlir::RankedTensorType::get(table.size(), i32_), table.asArrayRef());
      entry->second =
          Global("table" + std::to_string(tables_.size()), i32_, table.size(), kGlobalSpace, data);
    }
    return Load(i32_, Advance(entry->second, index, 4), 4);
  }

  //===- The matrix unit ------------------------------------------------------------------===//

  // (thread / divisor % count) * bytes
  Value ByLane(int divisor, int count, int bytes) {
    const Value part = Make<LLVM::UDivOp>(thread_, Int(divisor));
    return Make<LLVM::MulOp>(Make<LLVM::URemOp>(part, Int(count)), Int(bytes));
  }
  // Each eight lanes name the rows of one 8 x 8 block. The instruction wants B's columns as rows.
  Values LoadTile(simt::TileLoadOp op, Value offset) {
    const int count = mlir::isa<simt::TileAType>(op.getType()) ? 4 : 2;
    const int rows = op.getTransposed() ? 8 : 16;
    const Value lane =
        Make<LLVM::AddOp>(ByLane(1, rows, op.getStride()), ByLane(rows, 8 * count / rows, 16));
    const char* form = count == 4 ? "x4" : op.getTransposed() ? "x2" : "x2.trans";
    Values pairs = CallForSeveral(std::string("ldmatrix.sync.aligned.m8n8.") + form + ".b16", i32_,
                                  count, Offset(Offset(shared_, lane), offset));
    for (Value& pair : pairs) pair = Cast(halves_, pair);
    return pairs;
  }
  Values MultiplyTiles(const Values& abc) {
    if (sm_ >= kAmpere) return CallForSeveral("mma.m16n8k16.row.col.f32.f32", f32_, 4, abc);
    Values c(abc.begin() + 6, abc.end());
    for (const int half : {0, 1}) {
      c.insert(c.begin(), {abc[2 * half], abc[2 * half + 1], abc[4 + half]});
      c = CallForSeveral("mma.m16n8k8.row.col.f32.f32", f32_, 4, c);
    }
    return c;
  }
  // The form that promises ordered masks needs PTX 8.5, which the older targets' drivers may lack.
  Values MultiplySparse(Values operands) {
    operands.push_back(Int(0));  // Every thread gives masks.
    const std::string form = sm_ >= kBlackwell ? "mma.sp.ordered.metadata" : "mma.sp";
    return CallForSeveral(form + ".m16n8k64.row.col.s8", i32_, 4, operands);
  }
  // Four lanes hold a row, two columns each, and the row eight further down.
  void StoreTile(Value offset, llvm::ArrayRef<Value> c, int stride) {
    const Value lane = Make<LLVM::AddOp>(ByLane(4, 8, stride), ByLane(1, 4, 8));
    const Value upper = Offset(Offset(shared_, lane), offset);
    StoreWords(upper, c.take_front(2));
    StoreWords(Offset(upper, Int(8 * stride)), c.take_back(2));
  }

  //===- Control flow ---------------------------------------------------------------------===//

  // A block that follows the current one.
  mlir::Block* NewBlock(mlir::ValueRange like = {}) {
    auto* block = new mlir::Block;
    for (const Value value : like) block->addArgument(value.getType(), b_.getLoc());
    b_.getBlock()->getParent()->getBlocks().insertAfter(b_.getBlock()->getIterator(), block);
    return block;
  }
  // With the test at the bottom, so that an iteration takes one branch.
  Values LowerLoop(mlir::scf::ForOp loop, const Values& in) {
    Values state(in.begin() + 2, in.end());  // The counter, then what is carried.
    state[0] = in[0];
    mlir::Block* after = NewBlock(llvm::ArrayRef(state).drop_front());
    mlir::Block* body = NewBlock(state);
    const auto branch = [&] {
      const Value more = Make<LLVM::ICmpOp>(LLVM::ICmpPredicate::slt, state[0], in[1]);
      LLVM::CondBrOp::create(b_, more, body, state, after, llvm::ArrayRef(state).drop_front());
    };
    branch();
    b_.setInsertionPointToStart(body);
    Bind(loop.getBody()->getArguments(), body->getArguments());
    Lower(*loop.getBody());
    state = Registers(loop.getYieldedValues());
    state.insert(state.begin(),
                 Make<LLVM::AddOp>(body->getArgument(0), in[2], LLVM::IntegerOverflowFlags::nsw));
    branch();
    b_.setInsertionPointToStart(after);
    return Values(after->getArguments());
  }
  void LowerBranch(mlir::scf::IfOp branch, Value condition) {
    mlir::Block* after = NewBlock();
    mlir::Block* otherwise = branch.elseBlock() != nullptr ? NewBlock() : after;
    mlir::Block* then = NewBlock();
    LLVM::CondBrOp::create(b_, condition, then, otherwise);
    for (auto [from, to] : {std::pair(branch.thenBlock(), then), {branch.elseBlock(), otherwise}}) {
      if (from == nullptr) continue;
      b_.setInsertionPointToStart(to);
      Lower(*from);
      LLVM::BrOp::create(b_, after);
    }
    b_.setInsertionPointToStart(after);
  }

  //===- Ops ------------------------------------------------------------------------------===//

  void Lower(mlir::Block& block) {
    for (mlir::Operation& op : block) {
      const Values in = Registers(op.getOperands());
      if (op.getNumResults() == 0) {
        LowerStatement(&op, in);
      } else if (const Value scalar = LowerScalar(&op, in)) {
        Bind(op.getResults(), scalar);
      } else {
        Bind(op.getResults(), LowerSeveral(&op, in));
      }
    }
  }

  void LowerStatement(mlir::Operation* op, const Values& in) {
    const auto rest = [&] { return llvm::ArrayRef(in).drop_front(); };
    llvm::TypeSwitch<mlir::Operation*>(op)
        .Case([&](simt::BarrierOp) { Call("barrier.cta.sync.aligned.all", {}, Int(0)); })
        .Case([&](simt::StoreOp) { StoreWords(in[0], rest()); })
        .Case([&](simt::StoreHalfOp) {
          LLVM::StoreOp::create(b_, Make<LLVM::TruncOp>(i16_, in[1]), in[0], 2);
        })
        .Case([&](simt::SharedStoreOp) { StoreWords(Offset(shared_, in[0]), rest()); })
        .Case([&](simt::CopyAsyncOp) { CopyAsync(Offset(shared_, in[0]), in[1]); })
        .Case([&](simt::WaitCopiesOp) {
          if (sm_ >= kAmpere) Call("cp.async.wait.all", {});
        })
        .Case([&](simt::TileStoreOp store) { StoreTile(in[0], rest(), store.getStride()); })
        .Case([&](mlir::scf::ForOp loop) { LowerLoop(loop, in); })
        .Case([&](mlir::scf::IfOp branch) { LowerBranch(branch, in[0]); });
  }

  Values LowerSeveral(mlir::Operation* op, const Values& in) {
    const int count = op->getNumResults();
    return llvm::TypeSwitch<mlir::Operation*, Values>(op)
        .Case([&](simt::LoadOp) { return LoadWords(in[0], count); })
        .Case([&](simt::SharedLoadOp) { return LoadWords(Offset(shared_, in[0]), count); })
        .Case([&](simt::TileZeroOp) { return Values(4, Make<LLVM::ZeroOp>(f32_)); })
        .Case([&](simt::TileLoadOp load) { return LoadTile(load, in[0]); })
        .Case([&](simt::TileMultiplyOp) { return MultiplyTiles(in); })
        .Case([&](simt::SparseMultiplyOp) { return MultiplySparse(in); })
        .Case([&](mlir::scf::ForOp loop) { return LowerLoop(loop, in); });
  }

  // Null for the ops of LowerSeveral.
  Value LowerScalar(mlir::Operation* op, const Values& in) {
    const Type type = op->getResult(0).getType();
    const auto same = [&](llvm::StringRef name) {
      return b_.create(b_.getLoc(), b_.getStringAttr(name), in, type)->getResult(0);
    };
    return llvm::TypeSwitch<mlir::Operation*, Value>(op)
        .Case(
            [&](arith::ConstantOp constant) { return Make<LLVM::ConstantOp>(constant.getValue()); })
        .Case([&](arith::AddIOp) { return same("llvm.add"); })
        .Case([&](arith::SubIOp) { return same("llvm.sub"); })
        .Case([&](arith::MulIOp) { return same("llvm.mul"); })
        .Case([&](arith::DivUIOp) { return same("llvm.udiv"); })
        .Case([&](arith::RemUIOp) { return same("llvm.urem"); })
        .Case([&](arith::ShLIOp) { return same("llvm.shl"); })
        .Case([&](arith::ShRUIOp) { return same("llvm.lshr"); })
        .Case([&](arith::ShRSIOp) { return same("llvm.ashr"); })
        .Case([&](arith::MinSIOp) { return same("llvm.intr.smin"); })
        .Case([&](arith::MaxSIOp) { return same("llvm.intr.smax"); })
        .Case([&](arith::AndIOp) { return same("llvm.and"); })
        .Case([&](arith::OrIOp) { return same("llvm.or"); })
        .Case([&](arith::XOrIOp) { return same("llvm.xor"); })
        .Case([&](arith::SelectOp) { return same("llvm.select"); })
        .Case([&](arith::AddFOp) { return same("llvm.fadd"); })
        .Case([&](arith::SubFOp) { return same("llvm.fsub"); })
        .Case([&](arith::MulFOp) { return same("llvm.fmul"); })
        .Case([&](arith::SIToFPOp) { return same("llvm.sitofp"); })
        .Case([&](arith::FPToSIOp) { return same("llvm.fptosi"); })
        .Case([&](arith::BitcastOp) { return same("llvm.bitcast"); })
        .Case([&](simt::FmaOp) { return same("llvm.intr.fma"); })
        // Both dialects number their predicates alike.
        .Case([&](arith::CmpIOp compare) {
          return Make<LLVM::ICmpOp>(LLVM::ICmpPredicate(compare.getPredicate()), in[0], in[1]);
        })
        .Case([&](arith::CmpFOp compare) {
          return Make<LLVM::FCmpOp>(LLVM::FCmpPredicate(compare.getPredicate()), in[0], in[1]);
        })
        // Within 2 ulp over the whole range. The exact forms call a subroutine.
        .Case([&](arith::DivFOp) { return Call("div.full", f32_, in); })
        .Case([&](simt::SqrtOp) { return Call("sqrt.approx.f", f32_, in); })
        .Case([&](simt::DotOp) { return Call("idp4a.s.s", i32_, in); })
        .Case([&](simt::UnpackHalfOp) {
          return Make<LLVM::FPExtOp>(f32_, Cast(b_.getF16Type(), Make<LLVM::TruncOp>(i16_, in[0])));
        })
        .Case([&](simt::PackHalvesOp) {
          return Cast(i32_, Make<LLVM::FPTruncOp>(halves_, Pack(in)));
        })
        .Case([&](simt::LookupOp lookup) { return Lookup(lookup.getTableAttr(), in[0]); })
        .Case([&](simt::ThreadIdOp) { return thread_; })
        .Case([&](simt::SubgroupIdOp) { return Make<LLVM::UDivOp>(thread_, Int(32)); })
        .Case([&](simt::GroupIdOp) { return Call("read.ptx.sreg.ctaid.x", i32_); })
        .Case([&](simt::AdvanceOp advance) { return Advance(in[0], in[1], advance.getStride()); })
        .Case([&](simt::LoadHalfOp) { return Make<LLVM::ZExtOp>(i32_, Load(i16_, in[0], 2)); })
        .Case([&](simt::LoadPointerOp) { return Load(global_, in[0], 8); })
        .Default(Value());
  }

  mlir::ImplicitLocOpBuilder b_;
  mlir::ModuleOp module_;
  int sm_;
  Type i8_ = b_.getI8Type(), i16_ = b_.getI16Type(), i32_ = b_.getI32Type(), f32_ = b_.getF32Type();
  Type halves_ = mlir::VectorType::get(2, b_.getF16Type());
  Type global_ = b_.getType<LLVM::LLVMPointerType>(kGlobalSpace);
  Value thread_, shared_;
  llvm::DenseMap<Value, Values> registers_;
  llvm::DenseMap<mlir::Attribute, Value> tables_;
};

}  // namespace

mlir::OwningOpRef<mlir::ModuleOp> LowerToNvvm(simt::KernelOp kernel, int sm) {
  mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(kernel.getContext()));
  const Lowering lowering(kernel, sm, *module);
  return module;
}

}  // namespace lathe::cuda
