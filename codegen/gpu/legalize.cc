// A value becomes a list of 32-bit words. Lanes of 8 and 16 bits stay packed in them, as in memory,
// so a bitcast costs nothing; an op that needs the lanes apart takes them apart.
#include "codegen/gpu/legalize.h"

#include "codegen/gpu/accesses.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/CSE.h"

namespace lathe::gpu {
namespace {

using namespace mlir;         // NOLINT(google-build-using-namespace)
using namespace mlir::arith;  // NOLINT(google-build-using-namespace)
using llvm::map_to_vector;
using llvm::zip;
using Words = SmallVector<Value, 4>;

int LaneCount(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? static_cast<int>(vector.getNumElements()) : 1;
}

int Bits(Type type) {
  const Type element = getElementTypeOrSelf(type);
  return element.isIntOrFloat() ? static_cast<int>(element.getIntOrFloatBitWidth()) : 64;
}

bool IsPacked(Type type) { return Bits(type) == 8 || Bits(type) == 16; }

std::optional<int64_t> ConstantOf(Value value) {
  APInt number;
  return matchPattern(value, m_ConstantInt(&number)) ? std::optional(number.getSExtValue())
                                                     : std::nullopt;
}

class Legalizer {
 public:
  explicit Legalizer(MLIRContext* context) : b_(UnknownLoc::get(context), context) {}

  OwningOpRef<simt::KernelOp> Run(LLVM::LLVMFuncOp function, const Stage& stage) {
    auto kernel = simt::KernelOp::create(b_, stage.name, stage.threads, stage.scratch_bytes);
    Block* body = b_.createBlock(&kernel.getCode());
    for (const Value argument : function.getArguments()) {
      words_[argument] = {body->addArgument(WordType(argument.getType()), b_.getLoc())};
    }
    Rewrite(function.front());
    return kernel;
  }

 private:
  Type WordType(Type type) {
    const Type element = getElementTypeOrSelf(type);
    if (isa<LLVM::LLVMPointerType>(element)) return b_.getType<simt::PointerType>();
    return element.isIntOrFloat() && !element.isF32() && !element.isInteger(1) ? b_.getI32Type()
                                                                               : element;
  }

  Value Int(int64_t number) {
    return arith::ConstantOp::create(b_, b_.getI32IntegerAttr(static_cast<int32_t>(number)));
  }

  template <typename Op>
  Value Do(Value a, Value b) {
    return b_.createOrFold<Op>(a, b);
  }

  Value Cast(Value word, Type type) {
    return word.getType() == type ? word : b_.createOrFold<BitcastOp>(type, word);
  }

  Value Scalar(Value value) {
    return isa<LLVM::LLVMPointerType>(value.getType()) ? Address(value) : words_.at(value)[0];
  }

  Words Lanes(Value value, bool sign = false) {
    Words words = words_.at(value);
    if (!IsPacked(value.getType())) return words;
    const int bits = Bits(value.getType());
    Words lanes;
    for (int at = 0; at < bits * LaneCount(value.getType()); at += bits) {
      const Value word = words[at / 32];
      lanes.push_back(sign ? Do<ShRSIOp>(Do<ShLIOp>(word, Int(32 - bits - at % 32)), Int(32 - bits))
                           : Do<AndIOp>(Do<ShRUIOp>(word, Int(at % 32)), Int((1 << bits) - 1)));
    }
    return lanes;
  }

  void Define(Value result, function_ref<Value(int lane)> lane) {
    const int bits = Bits(result.getType());
    Words words;
    for (int i = 0; i < LaneCount(result.getType()); ++i) {
      Value word = lane(i);
      if (IsPacked(result.getType())) {
        word = Do<ShLIOp>(Do<AndIOp>(word, Int((1 << bits) - 1)), Int(i * bits % 32));
        if (i * bits % 32 != 0) word = Do<OrIOp>(words.pop_back_val(), word);
      }
      words.push_back(word);
    }
    words_[result] = words;
  }

  void Map(Operation* op, bool sign, function_ref<Value(const Words& operands)> function) {
    const auto operands = map_to_vector(op->getOperands(), [&](Value v) { return Lanes(v, sign); });
    Define(op->getResult(0), [&](int i) {
      return function(map_to_vector<4>(operands, [&](auto& all) { return all[i % all.size()]; }));
    });
  }

  void MapWords(Operation* op, function_ref<Value(Value, Value)> function) {
    Words words;
    for (auto [a, b] : zip(words_.at(op->getOperand(0)), words_.at(op->getOperand(1)))) {
      words.push_back(function(a, b));
    }
    words_[op->getResult(0)] = words;
  }

  // All lanes of a word at once, with the carries kept from crossing their top bits.
  Value AddPacked(Value a, Value b, int bits) {
    const uint32_t tops = bits == 8 ? 0x80808080 : 0x80008000;
    const Value low = Do<AddIOp>(Do<AndIOp>(a, Int(~tops)), Do<AndIOp>(b, Int(~tops)));
    return Do<XOrIOp>(low, Do<AndIOp>(Do<XOrIOp>(a, b), Int(tops)));
  }

  // Constants are added last, where they become the instruction's own offset.
  Value Address(Value pointer, int64_t constant = 0) {
    const Value base = Base(pointer, constant);
    return constant == 0 ? base : Advance(base, Int(constant), 1);
  }

  Value Base(Value pointer, int64_t& constant) {
    auto step = pointer.getDefiningOp<LLVM::GEPOp>();
    if (!step) return words_.at(pointer)[0];
    return AddTo(Base(step.getBase(), constant), step.getDynamicIndices()[0], 1, constant);
  }

  Value AddTo(Value base, Value index, int64_t stride, int64_t& constant) {
    if (const auto number = ConstantOf(index)) {
      constant += *number * stride;
      return base;
    }
    if (auto product = index.getDefiningOp<MulIOp>()) {
      const auto factor = ConstantOf(product.getRhs());
      if (factor && llvm::isInt<32>(*factor * stride)) {
        return AddTo(base, product.getLhs(), *factor * stride, constant);
      }
    }
    if (auto sum = index.getDefiningOp<AddIOp>();
        sum && (stride == 1 || ConstantOf(sum.getRhs()))) {
      return AddTo(AddTo(base, sum.getLhs(), stride, constant), sum.getRhs(), stride, constant);
    }
    return Advance(base, Scalar(index), stride);
  }

  Value Advance(Value base, Value index, int64_t stride) {
    return simt::AdvanceOp::create(b_, base.getType(), base, index, static_cast<uint32_t>(stride));
  }

  void LookUp(LLVM::LoadOp load, LLVM::AddressOfOp name, Value offset) {
    auto global =
        SymbolTable::lookupNearestSymbolFrom<LLVM::GlobalOp>(name, name.getGlobalNameAttr());
    const auto table =
        b_.getDenseI32ArrayAttr(to_vector(cast<DenseElementsAttr>(global.getValueAttr())
                                              .bitcast(b_.getI32Type())
                                              .getValues<int32_t>()));
    const Value first = Do<ShRUIOp>(Scalar(offset), Int(2));
    Define(load, [&](int i) {
      const Value index = Do<AddIOp>(first, Int(i));
      return Cast(simt::LookupOp::create(b_, b_.getI32Type(), table, index),
                  WordType(load.getType()));
    });
  }

  void Load(LLVM::LoadOp load) {
    const Type type = load.getType();
    if (auto step = load.getAddr().getDefiningOp<LLVM::GEPOp>()) {
      if (auto name = step.getBase().getDefiningOp<LLVM::AddressOfOp>()) {
        return LookUp(load, name, step.getDynamicIndices()[0]);
      }
    }
    Words words;
    if (isa<LLVM::LLVMPointerType>(type)) {
      words = {simt::LoadPointerOp::create(b_, WordType(type), Address(load.getAddr()))};
    } else if (Bits(type) * LaneCount(type) == 16) {
      words = {simt::LoadHalfOp::create(b_, b_.getI32Type(), Address(load.getAddr()))};
    } else {
      ForAccesses(Bits(type) * LaneCount(type) / 32, [&](int first, int count) {
        const SmallVector<Type> types(count, b_.getI32Type());
        auto access = simt::LoadOp::create(b_, types, Address(load.getAddr(), 4 * first));
        for (const Value word : access.getWords()) words.push_back(Cast(word, WordType(type)));
      });
    }
    words_[load] = words;
  }

  void Store(LLVM::StoreOp store) {
    const Type type = store.getValue().getType();
    const Words words = map_to_vector<4>(words_.at(store.getValue()),
                                         [&](Value word) { return Cast(word, b_.getI32Type()); });
    if (Bits(type) * LaneCount(type) == 16) {
      simt::StoreHalfOp::create(b_, Address(store.getAddr()), words[0]);
    }
    ForAccesses(Bits(type) * LaneCount(type) / 32, [&](int first, int count) {
      simt::StoreOp::create(b_, Address(store.getAddr(), 4 * first),
                            ArrayRef(words).slice(first, count));
    });
  }

  Words Flatten(ValueRange values) {
    Words words;
    for (const Value value : values) append_range(words, words_.at(value));
    return words;
  }

  void Unflatten(ValueRange values, ValueRange shaped_like, ValueRange words) {
    for (auto [value, model] : zip(values, shaped_like)) {
      const size_t count = words_.at(model).size();
      words_[value] = Words(words.take_front(count));
      words = words.drop_front(count);
    }
  }

  void Loop(scf::ForOp loop) {
    auto scalar = scf::ForOp::create(
        b_, Scalar(loop.getLowerBound()), Scalar(loop.getUpperBound()), Scalar(loop.getStep()),
        Flatten(loop.getInitArgs()), [&](OpBuilder&, Location, Value index, ValueRange carried) {
          words_[loop.getInductionVar()] = {index};
          Unflatten(loop.getRegionIterArgs(), loop.getInitArgs(), carried);
          Rewrite(*loop.getBody());
          scf::YieldOp::create(b_, Flatten(loop.getYieldedValues()));
        });
    Unflatten(loop.getResults(), loop.getInitArgs(), scalar.getResults());
  }

  void Branch(scf::IfOp branch) {
    auto scalar =
        scf::IfOp::create(b_, Scalar(branch.getCondition()), branch.elseBlock() != nullptr);
    const OpBuilder::InsertionGuard guard(b_);
    for (auto [from, to] : zip(branch->getRegions(), scalar->getRegions())) {
      if (from.empty()) continue;
      b_.setInsertionPointToStart(&to.front());
      Rewrite(from.front());
    }
  }

  void Constant(arith::ConstantOp constant) {
    auto vector = dyn_cast<DenseElementsAttr>(constant.getValue());
    Define(constant, [&](int i) -> Value {
      const Attribute lane = vector ? vector.getValues<Attribute>()[i] : constant.getValue();
      auto integer = dyn_cast<IntegerAttr>(lane);
      if (integer && !integer.getType().isInteger(1)) return Int(integer.getInt());
      return arith::ConstantOp::create(b_, cast<TypedAttr>(lane));
    });
  }

  void Halve(TruncFOp op) {
    const Words lanes = Lanes(op.getIn());
    Words words;
    for (size_t i = 0; i < lanes.size(); i += 2) {
      words.push_back(simt::PackHalvesOp::create(b_, b_.getI32Type(), lanes[i],
                                                 lanes[std::min(i + 1, lanes.size() - 1)]));
    }
    words_[op] = words;
  }

  // The same op, once for each lane.
  void Repeat(Operation* op) {
    Map(op, /*sign=*/true, [&](const Words& operands) {
      Operation* lane = b_.clone(*op);
      lane->setOperands(operands);
      lane->getResult(0).setType(WordType(op->getResult(0).getType()));
      return lane->getResult(0);
    });
  }

  void Keep(Operation* op) {
    const Words operands = map_to_vector<4>(op->getOperands(), [&](Value v) { return Scalar(v); });
    Operation* kept = b_.create(b_.getLoc(), op->getName().getIdentifier(), operands,
                                op->getResultTypes(), op->getAttrDictionary().getValue());
    for (auto [from, to] : zip(op->getResults(), kept->getResults())) words_[from] = {to};
  }

  void Rewrite(Block& block) {
    for (Operation& op : block.without_terminator()) Rewrite(&op);
  }

  void Rewrite(Operation* op) {
    const auto same = [](const Words& x) { return x[0]; };
    const Type f32 = b_.getF32Type();
    TypeSwitch<Operation*>(op)
        .Case<LLVM::GEPOp, LLVM::AddressOfOp>([](auto) {})  // Taken up by their users.
        .Case([&](LLVM::LoadOp load) { Load(load); })
        .Case([&](LLVM::StoreOp store) { Store(store); })
        .Case([&](scf::ForOp loop) { Loop(loop); })
        .Case([&](scf::IfOp branch) { Branch(branch); })
        .Case([&](arith::ConstantOp constant) { Constant(constant); })
        .Case([&](TruncFOp halve) { Halve(halve); })
        .Case<AndIOp, OrIOp, XOrIOp>(
            [&]<typename Op>(Op) { MapWords(op, [&](Value a, Value b) { return Do<Op>(a, b); }); })
        .Case([&](AddIOp add) {
          MapWords(op, [&, type = add.getType()](Value a, Value b) {
            return IsPacked(type) ? AddPacked(a, b, Bits(type)) : Do<AddIOp>(a, b);
          });
        })
        .Case<SubIOp, MulIOp, DivUIOp, RemUIOp, ShLIOp, ShRUIOp, ShRSIOp, MinSIOp, MaxSIOp>(
            [&]<typename Op>(Op) {
              Map(op, isa<ShRSIOp, MinSIOp, MaxSIOp>(op),
                  [&](const Words& x) { return Do<Op>(x[0], x[1]); });
            })
        .Case<ExtSIOp, ExtUIOp, TruncIOp, vector::BroadcastOp>(
            [&](auto) { Map(op, isa<ExtSIOp>(op), same); })
        .Case<AddFOp, SubFOp, MulFOp, DivFOp, CmpFOp, CmpIOp, SelectOp, SIToFPOp, FPToSIOp>(
            [&](auto) { Repeat(op); })
        .Case([&](ExtFOp widen) {
          const Words words = words_.at(widen.getIn());
          Define(widen, [&](int i) {
            return simt::UnpackHalfOp::create(b_, f32, Do<ShRUIOp>(words[i / 2], Int(i % 2 * 16)));
          });
        })
        .Case([&](LLVM::SqrtOp) {
          Map(op, true, [&](const Words& x) { return simt::SqrtOp::create(b_, f32, x[0]); });
        })
        .Case([&](LLVM::FMulAddOp) {
          Map(op, true,
              [&](const Words& x) { return simt::FmaOp::create(b_, f32, x[0], x[1], x[2]); });
        })
        .Case([&](LLVM::BitcastOp cast) {
          const Words words = map_to_vector<4>(words_.at(cast.getArg()), [&](Value word) {
            return Cast(word, WordType(cast.getType()));
          });
          words_[cast] = words;
        })
        .Case([&](vector::ExtractOp extract) {
          Define(extract,
                 [&](int) { return Lanes(extract.getSource())[extract.getStaticPosition()[0]]; });
        })
        .Case([&](vector::FromElementsOp join) {
          Define(join, [&](int i) { return Scalar(join.getOperand(i)); });
        })
        .Case([&](vector::ShuffleOp shuffle) {
          const Words lanes = Lanes(shuffle.getV1());
          Define(shuffle, [&](int i) { return lanes[shuffle.getMask()[i]]; });
        })
        .Default([&](Operation*) { Keep(op); });
  }

  ImplicitLocOpBuilder b_;
  DenseMap<Value, Words> words_;
};

}  // namespace

OwningOpRef<simt::KernelOp> Legalize(ModuleOp functions, const Stage& stage) {
  OwningOpRef<simt::KernelOp> kernel =
      Legalizer(functions.getContext())
          .Run(functions.lookupSymbol<LLVM::LLVMFuncOp>(stage.name), stage);
  IRRewriter rewriter(functions.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, *kernel);
  kernel->getCode().walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
    if (isOpTriviallyDead(op)) op->erase();
  });
  return kernel;
}

}  // namespace lathe::gpu
