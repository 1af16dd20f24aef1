// simt to SPIR-V for Vulkan 1.2. Integers are unsigned words, and an address is two of them.
#include <bit>

#include "codegen/gpu/emitters.h"
#include "codegen/vulkan/tools.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"
#include "mlir/IR/Matchers.h"
#include "runtime/program.h"
#include "spirv/unified1/GLSL.std.450.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace spirv {
namespace {

namespace arith = mlir::arith;
namespace scf = mlir::scf;
using namespace spv;  // NOLINT(google-build-using-namespace)

// The ops that are one instruction, with the same operands.
spv::Op Counterpart(mlir::Operation* op) {
  static const llvm::StringMap<spv::Op> kByName = {{"addi", OpIAdd},
                                                   {"subi", OpISub},
                                                   {"muli", OpIMul},
                                                   {"divui", OpUDiv},
                                                   {"remui", OpUMod},
                                                   {"shli", OpShiftLeftLogical},
                                                   {"shrui", OpShiftRightLogical},
                                                   {"shrsi", OpShiftRightArithmetic},
                                                   {"andi", OpBitwiseAnd},
                                                   {"ori", OpBitwiseOr},
                                                   {"xori", OpBitwiseXor},
                                                   {"select", OpSelect},
                                                   {"addf", OpFAdd},
                                                   {"subf", OpFSub},
                                                   {"divf", OpFDiv},
                                                   {"sitofp", OpConvertSToF},
                                                   {"fptosi", OpConvertFToS},
                                                   {"bitcast", OpBitcast},
                                                   {"tile_multiply", OpCooperativeMatrixMulAddNV}};
  const bool on_truths = op->getNumOperands() > 0 && op->getOperand(0).getType().isInteger(1);
  if (auto compare = mlir::dyn_cast<arith::CmpIOp>(op)) {
    using enum arith::CmpIPredicate;
    if (on_truths) return compare.getPredicate() == eq ? OpLogicalEqual : OpNop;
    if (compare.getPredicate() == eq) return OpIEqual;
    return compare.getPredicate() == slt ? OpSLessThan : OpSLessThanEqual;
  }
  if (auto compare = mlir::dyn_cast<arith::CmpFOp>(op)) {
    using enum arith::CmpFPredicate;
    if (compare.getPredicate() == OEQ) return OpFOrdEqual;
    return compare.getPredicate() == OLT ? OpFOrdLessThan : OpFOrdLessThanEqual;
  }
  const spv::Op same = kByName.lookup(op->getName().stripDialect());
  if (on_truths && same == OpBitwiseAnd) return OpLogicalAnd;
  if (on_truths && same == OpBitwiseOr) return OpLogicalOr;
  if (on_truths && same == OpBitwiseXor) return OpLogicalNotEqual;
  return same;
}

bool IsTile(mlir::Type type) {
  return mlir::isa<simt::TileAType, simt::TileBType, simt::TileCType>(type);
}

class Emitter : Writer {
 public:
  Emitter(simt::KernelOp kernel, const GpuTarget& target) : kernel_(kernel), target_(target) {}

  absl::StatusOr<std::string> Emit() {
    kernel_.walk(
        [&](mlir::Operation* op) { has_tiles_ |= llvm::any_of(op->getResultTypes(), IsTile); });
    if (has_tiles_ && !target_.has_matrix()) return Invalid(target_.Name(), " has no matrix unit");
    mlir::Block& body = kernel_.getCode().front();
    const Id nothing = Type(OpTypeVoid);
    const Id entry = Define(kCode, OpFunction, nothing, {0, Type(OpTypeFunction, {nothing})});
    Begin(NewId());
    CollectLargeTables();
    LoadArguments(body);
    EmitBlock(body);
    Do(OpReturn);
    Do(OpFunctionEnd);
    RETURN_IF_ERROR(status_);
    Declare(entry);
    return OptimizeAndValidate(Finish(), tiles_);
  }

 private:
  // A constant step is kept apart from its base, so that it can become part of an instruction.
  struct Address {
    Id base = 0;
    int64_t offset = 0;
  };

  //===- Declarations ---------------------------------------------------------------------===//

  void Declare(Id entry) {
    Require(CapabilityShader);
    Require(CapabilityPhysicalStorageBufferAddresses);
    if (has_tiles_) {
      Require(CapabilityVulkanMemoryModel);
      Require(CapabilityCooperativeMatrixNV, "SPV_NV_cooperative_matrix");
    }
    Add(kPreamble, OpExtInstImport, Join({glsl_}, Literal("GLSL.std.450")));
    Add(kPreamble, OpMemoryModel,
        {AddressingModelPhysicalStorageBuffer64,
         has_tiles_ ? MemoryModelVulkan : MemoryModelGLSL450});
    Add(kPreamble, OpEntryPoint,
        Join(Join({ExecutionModelGLCompute, entry}, Literal(kGpuEntry)), variables_));
    const auto threads = static_cast<uint32_t>(kernel_.getThreads());
    Add(kPreamble, OpExecutionMode, {entry, ExecutionModeLocalSize, threads, 1, 1});
    // The driver takes these two out for a device that lacks them.
    Require(CapabilitySignedZeroInfNanPreserve);
    Add(kPreamble, OpExecutionMode, {entry, ExecutionModeSignedZeroInfNanPreserve, 32});
    if (!letters_.empty())
      Add(kPreamble, OpSourceExtension, Literal(std::string(kTablesMark) + letters_));
  }

  Id Type(spv::Op op, const Words& operands = {}) { return Unique(op, 0, operands); }
  Id PointerTo(StorageClass storage, Id type) { return Type(OpTypePointer, {storage, type}); }
  Id Vector(uint32_t words) { return words == 1 ? int_ : Type(OpTypeVector, {int_, words}); }
  Id Int(uint32_t value) { return Unique(OpConstant, int_, {value}); }
  Id Float(float value) { return Unique(OpConstant, float_, {std::bit_cast<uint32_t>(value)}); }
  Id Truth(bool value) { return Unique(value ? OpConstantTrue : OpConstantFalse, bool_, {}); }

  Id TypeOf(mlir::Type type) {
    if (!IsTile(type)) return type.isF32() ? float_ : type.isInteger(1) ? bool_ : int_;
    const bool is_a = mlir::isa<simt::TileAType>(type);
    const bool is_b = mlir::isa<simt::TileBType>(type);
    Id& tile = is_a ? tiles_.a : is_b ? tiles_.b : tiles_.c;
    if (tile) return tile;
    if (is_a || is_b) Require(CapabilityFloat16);
    const GpuTarget::MatrixUnit& unit = target_.matrix;
    // A scope constant of its own keeps a square A's type apart from B's.
    return tile = Type(OpTypeCooperativeMatrixNV,
                       {is_a || is_b ? Type(OpTypeFloat, {16}) : float_,
                        Define(kGlobals, OpConstant, int_, {ScopeSubgroup}),
                        Int(is_b ? unit.k : unit.m), Int(is_a ? unit.k : unit.n)});
  }

  Id Variable(StorageClass storage, Id type, const Words& initializer = {}) {
    return variables_.emplace_back(
        Define(kGlobals, OpVariable, PointerTo(storage, type), Join({storage}, initializer)));
  }

  // An interface block whose one member is this array.
  Id BlockOf(spv::Op kind, const Words& array_operands, uint32_t stride) {
    const Id array = Define(kGlobals, kind, 0, array_operands);
    Decorate(array, {DecorationArrayStride, stride});
    const Id block = Define(kGlobals, OpTypeStruct, 0, {array});
    Decorate(block, {DecorationBlock});
    Add(kDecorations, OpMemberDecorate, {block, 0, DecorationOffset, 0});
    return block;
  }

  Id LoadBuiltIn(BuiltIn which, Id type) {
    Id& variable = built_ins_[which];
    if (!variable) {
      variable = Variable(StorageClassInput, type);
      Decorate(variable, {DecorationBuiltIn, which});
    }
    return Make(OpLoad, type, {variable});
  }

  void LoadArguments(mlir::Block& body) {
    const uint32_t first = letters_.empty() ? 0 : 1;
    const uint32_t slots = std::min(first + body.getNumArguments(), kPushedArguments + 1);
    if (slots == 0) return;
    const Id all = Variable(StorageClassPushConstant, BlockOf(OpTypeArray, {pair_, Int(slots)}, 8));
    const auto read = [&](uint32_t number) {
      const Id slot = Make(OpAccessChain, PointerTo(StorageClassPushConstant, pair_),
                           {all, Int(0), Int(std::min(number, kPushedArguments))});
      const Id bits = Make(OpLoad, pair_, {slot});
      return number < kPushedArguments ? bits : Load({bits, 8 * (number - kPushedArguments)}, 2);
    };
    if (first == 1) large_tables_ = read(0);
    for (const mlir::BlockArgument argument : body.getArguments()) {
      const Id bits = read(first + argument.getArgNumber());
      ids_[argument] = argument.getType().isInteger(32) ? Part(bits, 0) : bits;
    }
  }

  //===- Instructions ---------------------------------------------------------------------===//

  void Do(spv::Op op, const Words& operands = {}) { Add(kCode, op, operands); }
  Id Make(spv::Op op, Id type, const Words& operands) { return Define(kCode, op, type, operands); }
  Id IntOp(spv::Op op, Id a, Id b) { return Make(op, int_, {a, b}); }
  Id Part(Id whole, uint32_t index) { return Make(OpCompositeExtract, int_, {whole, index}); }
  Id Glsl(GLSLstd450 function, Id type, const Words& operands) {
    return Make(OpExtInst, type, Join({glsl_, function}, operands));
  }
  Id Exact(Id result) {
    Decorate(result, {DecorationNoContraction});
    return result;
  }

  Id Of(mlir::Value value) { return ids_.lookup(value); }
  Words Of(mlir::ValueRange values) {
    Words ids;
    for (const mlir::Value value : values) ids.push_back(Of(value));
    return ids;
  }

  // Mesa 22 takes a product with the constant +0 for 0, even if the other factor is not finite.
  Words Factors(Words operands) {
    const Id zero = Float(0);
    if (operands[0] == zero) std::swap(operands[0], operands[1]);
    if (operands[1] == zero) {
      operands[0] = Exact(Make(OpFNegate, float_, {operands[0]}));
      operands[1] = Float(-0.0F);
    }
    return operands;
  }

  Id Dot(Id a, Id b, Id sum) {
    if (target_.integer_dot) {
      Require(CapabilityDotProduct, "SPV_KHR_integer_dot_product");
      Require(CapabilityDotProductInput4x8BitPacked);
      const Id dot = Make(OpSDot, int_, {a, b, PackedVectorFormatPackedVectorFormat4x8Bit});
      return IntOp(OpIAdd, sum, dot);
    }
    for (uint32_t bit = 0; bit < 32; bit += 8) {
      const auto byte = [&](Id x) { return Make(OpBitFieldSExtract, int_, {x, Int(bit), Int(8)}); };
      const Id left = byte(a);
      sum = IntOp(OpIAdd, sum, IntOp(OpIMul, left, byte(b)));
    }
    return sum;
  }

  // UnpackHalf2x16 may flush subnormals, which the scales of quantized blocks often are.
  Id UnpackHalf(Id bits) {
    const auto field = [&](uint32_t mask) { return IntOp(OpBitwiseAnd, bits, Int(mask)); };
    const Id both = Glsl(GLSLstd450UnpackHalf2x16, floats_, {bits});
    const Id normal = Make(OpCompositeExtract, float_, {both, 0});
    const Id sign = IntOp(OpShiftLeftLogical, field(0x8000), Int(16));
    const Id step = IntOp(OpBitwiseOr, sign, Int(std::bit_cast<uint32_t>(0x1p-24F)));
    const Id steps = Make(OpConvertUToF, float_, {field(0x3FF)});
    const Id subnormal = Exact(Make(OpFMul, float_, {steps, Make(OpBitcast, float_, {step})}));
    const Id is_subnormal = Make(OpIEqual, bool_, {field(0x7C00), Int(0)});
    return Make(OpSelect, float_, {is_subnormal, subnormal, normal});
  }

  // PackHalf2x16 may truncate, and on Mesa does. Adding and subtracting 2^13 times x's leading
  // bit rounds its size to the nearest f16 beforehand.
  Id RoundToHalf(Id x) {
    const Id bits = Make(OpBitcast, int_, {x});
    const Id leading = Glsl(GLSLstd450UMax, int_,
                            {IntOp(OpBitwiseAnd, bits, Int(0x7F800000)), Int((127 - 14) << 23)});
    const Id large = Make(OpBitcast, float_, {IntOp(OpIAdd, leading, Int(13 << 23))});
    const Id sum = Exact(Make(OpFAdd, float_, {Glsl(GLSLstd450FAbs, float_, {x}), large}));
    const Id size = Make(OpBitcast, int_, {Exact(Make(OpFSub, float_, {sum, large}))});
    const Id sign = IntOp(OpBitwiseAnd, bits, Int(0x80000000));
    return Make(OpBitcast, float_, {IntOp(OpBitwiseOr, size, sign)});
  }

  // A driver may expand a private array into a branch for each entry, at each place that reads it.
  void CollectLargeTables() {
    kernel_.walk([&](simt::LookupOp op) {
      if (op.getTable().size() <= 128) return;
      if (!table_offsets_.try_emplace(op.getTableAttr(), letters_.size() / 2).second) return;
      for (const uint32_t entry : op.getTable()) {
        for (int bit = 0; bit < 32; bit += 4) letters_.push_back('a' + (entry >> bit & 15));
      }
    });
  }

  Id Lookup(mlir::DenseI32ArrayAttr table, Id index) {
    if (table_offsets_.contains(table)) {
      const Id bytes = IntOp(OpShiftLeftLogical, index, Int(2));
      return Load({Add64(large_tables_, bytes, Int(0)), table_offsets_[table]}, 1);
    }
    Words entries;
    for (const int32_t entry : table.asArrayRef()) entries.push_back(Int(entry));
    const Id type = Type(OpTypeArray, {int_, Int(table.size())});
    const Id constant = Unique(OpConstantComposite, type, entries);
    Id& variable = tables_[constant];
    if (!variable) variable = Variable(StorageClassPrivate, type, {constant});
    return Make(OpLoad, int_,
                {Make(OpAccessChain, PointerTo(StorageClassPrivate, int_), {variable, index})});
  }

  //===- Global memory --------------------------------------------------------------------===//

  Id Add64(Id address, Id low, Id high) {
    const Id sum = Make(OpIAddCarry, two_words_, {Part(address, 0), low});
    const Id upper = IntOp(OpIAdd, Part(address, 1), high);
    return Make(OpCompositeConstruct, pair_, {Part(sum, 0), IntOp(OpIAdd, upper, Part(sum, 1))});
  }

  Address AddressOf(mlir::Value pointer) { return {Of(pointer), offsets_.lookup(pointer)}; }

  Id Resolve(Address address) {
    if (address.offset == 0) return address.base;
    return Add64(address.base, Int(address.offset), Int(address.offset >> 32));
  }

  void Advance(simt::AdvanceOp op) {
    Address address = AddressOf(op.getBase());
    if (llvm::APInt index; mlir::matchPattern(op.getIndex(), mlir::m_ConstantInt(&index))) {
      address.offset += index.getSExtValue() * static_cast<int32_t>(op.getStride());
    } else {
      const Id step = Make(OpSMulExtended, two_words_, {Of(op.getIndex()), Int(op.getStride())});
      const Id low = Part(step, 0);
      address.base = Add64(address.base, low, Part(step, 1));
    }
    ids_[op] = address.base;
    offsets_[op] = address.offset;
  }

  Id GlobalPointer(Address address, uint32_t words, bool read_only) {
    const uint32_t bytes = 4 * words;
    // Some drivers index in 32 bits.
    if (address.offset < 0 || address.offset > INT32_MAX || address.offset % bytes != 0) {
      address = {Resolve(address), 0};
    }
    Id& block = blocks_[{words, read_only}];
    if (!block) {
      block = BlockOf(OpTypeRuntimeArray, {Vector(words)}, bytes);
      if (read_only) Add(kDecorations, OpMemberDecorate, {block, 0, DecorationNonWritable});
    }
    constexpr StorageClass kGlobal = StorageClassPhysicalStorageBuffer;
    return Make(OpAccessChain, PointerTo(kGlobal, Vector(words)),
                {Make(OpBitcast, PointerTo(kGlobal, block), {address.base}), Int(0),
                 Int(address.offset / bytes)});
  }

  // Lavapipe runs a short branch even if no thread takes it, and then still makes a load whose
  // address all threads share. A zero that it cannot see through gives each thread its own.
  Id Unshared(Id address) {
    const Id depth = Part(LoadBuiltIn(BuiltInWorkgroupId, Vector(3)), 2);
    const Id zero = IntOp(OpBitwiseAnd, depth, LoadBuiltIn(BuiltInLocalInvocationIndex, int_));
    return Make(OpCompositeInsert, pair_, {IntOp(OpIAdd, Part(address, 0), zero), address, 0});
  }

  Id Load(Address address, uint32_t words) {
    if (in_short_branch_) address.base = Unshared(address.base);
    return Make(OpLoad, Vector(words),
                {GlobalPointer(address, words, true), MemoryAccessAlignedMask, 4 * words});
  }

  Words LoadWords(mlir::Value pointer, uint32_t count) {
    const Id loaded = Load(AddressOf(pointer), count);
    Words words;
    for (uint32_t i = 0; i < count; ++i) words.push_back(count == 1 ? loaded : Part(loaded, i));
    return words;
  }

  void Store(mlir::Value pointer, const Words& words) {
    const uint32_t count = words.size();
    const Id value = count == 1 ? words[0] : Make(OpCompositeConstruct, Vector(count), words);
    Do(OpStore, {GlobalPointer(AddressOf(pointer), count, false), value, MemoryAccessAlignedMask,
                 4 * count});
  }

  // The word that holds 16 bits, and the first of them in it.
  std::pair<Address, Id> LocateHalf(mlir::Value pointer) {
    const Id address = Resolve(AddressOf(pointer));
    const Id low = Part(address, 0);
    const Id word =
        Make(OpCompositeInsert, pair_, {IntOp(OpBitwiseAnd, low, Int(~3U)), address, 0});
    return {{word, 0}, IntOp(OpShiftLeftLogical, IntOp(OpBitwiseAnd, low, Int(2)), Int(3))};
  }

  Id LoadHalf(mlir::Value pointer) {
    const auto [word, shift] = LocateHalf(pointer);
    return IntOp(OpBitwiseAnd, IntOp(OpShiftRightLogical, Load(word, 1), shift), Int(0xFFFF));
  }

  void StoreHalf(mlir::Value pointer, Id bits) {
    const auto [word, shift] = LocateHalf(pointer);
    const Words relaxed = {GlobalPointer(word, 1, false),
                           Int(has_tiles_ ? ScopeQueueFamily : ScopeDevice), Int(0)};
    const Id mask = IntOp(OpShiftLeftLogical, Int(0xFFFF), shift);
    Make(OpAtomicAnd, int_, Join(relaxed, {Make(OpNot, int_, {mask})}));
    const Id placed = IntOp(OpBitwiseAnd, IntOp(OpShiftLeftLogical, bits, shift), mask);
    Make(OpAtomicOr, int_, Join(relaxed, {placed}));
  }

  //===- Shared memory --------------------------------------------------------------------===//

  // Shared memory is words. Clearing the low bits shows the driver that it may join their accesses.
  Words SharedPointers(Id offset, uint32_t count, uint32_t aligned_words) {
    if (!shared_) {
      const int64_t words = std::max<int64_t>(1, CeilDiv(kernel_.getSharedBytes(), 4));
      shared_ = Variable(StorageClassWorkgroup, Type(OpTypeArray, {int_, Int(words)}));
    }
    Id first = IntOp(OpShiftRightLogical, offset, Int(2));
    if (aligned_words > 1) first = IntOp(OpBitwiseAnd, first, Int(-aligned_words));
    Words pointers;
    for (uint32_t i = 0; i < count; ++i) {
      pointers.push_back(Make(OpAccessChain, PointerTo(StorageClassWorkgroup, int_),
                              {shared_, i ? IntOp(OpIAdd, first, Int(i)) : first}));
    }
    return pointers;
  }

  // Tiles need Vulkan's memory model, in which a barrier orders only the accesses that ask for it.
  Words Ordered(const Words& operands) const {
    return has_tiles_ ? Join(operands, {MemoryAccessNonPrivatePointerMask}) : operands;
  }

  void Barrier() {
    const uint32_t publish = MemorySemanticsMakeAvailableMask | MemorySemanticsMakeVisibleMask;
    const uint32_t order = MemorySemanticsAcquireReleaseMask | MemorySemanticsWorkgroupMemoryMask;
    Do(OpControlBarrier,
       {Int(ScopeWorkgroup), Int(ScopeWorkgroup), Int(order | (has_tiles_ ? publish : 0))});
  }

  Words SharedLoad(Id offset, uint32_t count) {
    Words words = SharedPointers(offset, count, count);
    for (Id& word : words) word = Make(OpLoad, int_, Ordered({word}));
    return words;
  }

  void SharedStore(Id offset, const Words& words) {
    const Words pointers = SharedPointers(offset, words.size(), words.size());
    for (const auto [to, word] : llvm::zip(pointers, words)) Do(OpStore, Ordered({to, word}));
  }

  Id TilePointer(mlir::Value offset) { return SharedPointers(Of(offset), 1, 4)[0]; }

  //===- Ops ------------------------------------------------------------------------------===//

  void Begin(Id label) { Do(OpLabel, {label_ = label}); }

  void Enter(Id label) {
    Do(OpBranch, {label});
    Begin(label);
  }

  void Bind(mlir::ValueRange values, const Words& ids) {
    for (const auto [value, id] : llvm::zip_equal(values, ids)) ids_[value] = id;
  }

  void If(scf::IfOp op) {
    const Id then = NewId();
    const Id end = NewId();
    const Id otherwise = op.elseBlock() ? NewId() : end;
    Do(OpSelectionMerge, {end, SelectionControlMaskNone});
    Do(OpBranchConditional, {Of(op.getCondition()), then, otherwise});
    for (const auto& [label, block] :
         {std::pair(then, op.thenBlock()), {otherwise, op.elseBlock()}}) {
      if (!block) continue;
      Begin(label);
      EmitBlock(*block);
      Do(OpBranch, {end});
    }
    Begin(end);
  }

  // A guard, then a loop that tests at its end. Lavapipe finishes a round in which every thread has
  // left, and still makes those of its loads whose address all threads share.
  void For(scf::ForOp op) {
    const Id before = label_;
    const auto [entry, header, body, latch, exit, end] =
        std::array{NewId(), NewId(), NewId(), NewId(), NewId(), NewId()};
    const auto within = [&](Id i) { return Make(OpSLessThan, bool_, {i, Of(op.getUpperBound())}); };
    const Id runs = within(Of(op.getLowerBound()));
    Do(OpSelectionMerge, {end, SelectionControlMaskNone});
    Do(OpBranchConditional, {runs, entry, end});
    Begin(entry);
    Enter(header);
    std::vector<size_t> blanks;  // Where each phi names its value in the next round.
    const Words initial = Join({Of(op.getLowerBound())}, Of(op.getInitArgs()));
    for (const auto [value, first] : llvm::zip_equal(op.getBody()->getArguments(), initial)) {
      ids_[value] = Make(OpPhi, TypeOf(value.getType()), {first, entry, 0, latch});
      blanks.push_back(section(kCode).size() - 2);
    }
    Do(OpLoopMerge, {exit, latch, LoopControlMaskNone});
    Enter(body);
    EmitBlock(*op.getBody());
    const Id index = IntOp(OpIAdd, Of(op.getInductionVar()), Of(op.getStep()));
    const Id again = within(index);
    const Words next = Join({index}, Of(op.getYieldedValues()));
    for (const auto [blank, id] : llvm::zip_equal(blanks, next)) section(kCode)[blank] = id;
    Enter(latch);
    Do(OpBranchConditional, {again, header, exit});
    Begin(exit);
    Enter(end);
    for (const mlir::OpResult result : op.getResults()) {
      const size_t i = result.getResultNumber() + 1;
      ids_[result] = Make(OpPhi, TypeOf(result.getType()), {initial[i], before, next[i], exit});
    }
  }

  Id Constant(arith::ConstantOp op) {
    if (const auto number = mlir::dyn_cast<mlir::FloatAttr>(op.getValue())) {
      return Float(number.getValue().convertToFloat());
    }
    const uint32_t bits = mlir::cast<mlir::IntegerAttr>(op.getValue()).getValue().getZExtValue();
    return op.getType().isInteger(1) ? Truth(bits) : Int(bits);
  }

  // The result of an op that has just one.
  Id Compute(mlir::Operation* any) {
    const Words in = Of(any->getOperands());
    const Id type = TypeOf(any->getResult(0).getType());
    return llvm::TypeSwitch<mlir::Operation*, Id>(any)
        .Case([&](arith::ConstantOp op) { return Constant(op); })
        .Case([&](arith::MinSIOp) { return Glsl(GLSLstd450SMin, type, in); })
        .Case([&](arith::MaxSIOp) { return Glsl(GLSLstd450SMax, type, in); })
        .Case([&](simt::ThreadIdOp) { return LoadBuiltIn(BuiltInLocalInvocationIndex, int_); })
        .Case([&](simt::GroupIdOp) {
          const Id group = LoadBuiltIn(BuiltInWorkgroupId, Vector(3));
          const Id row_start = IntOp(OpIMul, Part(group, 1), Int(kGroupsPerRow));
          return IntOp(OpIAdd, row_start, Part(group, 0));
        })
        .Case([&](simt::SubgroupIdOp) {
          Require(CapabilityGroupNonUniform);
          return LoadBuiltIn(BuiltInSubgroupId, int_);
        })
        .Case([&](simt::LoadHalfOp op) { return LoadHalf(op.getAddress()); })
        .Case([&](simt::LoadPointerOp op) { return Load(AddressOf(op.getAddress()), 2); })
        .Case([&](simt::DotOp) { return Dot(in[0], in[1], in[2]); })
        .Case([&](arith::MulFOp) { return Exact(Make(OpFMul, type, Factors(in))); })
        .Case([&](simt::FmaOp) { return Exact(Glsl(GLSLstd450Fma, type, Factors(in))); })
        .Case([&](simt::SqrtOp) { return Glsl(GLSLstd450Sqrt, type, in); })
        .Case([&](simt::UnpackHalfOp) { return UnpackHalf(in[0]); })
        .Case([&](simt::PackHalvesOp) {
          const Id both =
              Make(OpCompositeConstruct, floats_, {RoundToHalf(in[0]), RoundToHalf(in[1])});
          return Glsl(GLSLstd450PackHalf2x16, type, {both});
        })
        .Case([&](simt::LookupOp op) { return Lookup(op.getTableAttr(), in[0]); })
        .Case([&](simt::TileZeroOp) { return Unique(OpConstantComposite, type, {Float(0)}); })
        .Case([&](simt::TileLoadOp op) {
          return Make(OpCooperativeMatrixLoadNV, type,
                      Ordered({TilePointer(op.getOffset()), Int(op.getStride() / 4),
                               Truth(op.getTransposed())}));
        })
        .Default([&](mlir::Operation* op) {
          const spv::Op same = Counterpart(op);
          if (same == OpNop) {
            status_.Update(Invalid("SPIR-V has no ", op->getName().getStringRef().str()));
          }
          const Id result = Make(same, type, in);
          return llvm::is_contained({OpFAdd, OpFSub, OpFDiv}, same) ? Exact(result) : result;
        });
  }

  void EmitBlock(mlir::Block& block) {
    constexpr int kShort = 48;  // Lavapipe's bound is 8 instructions, once it has optimised them.
    const llvm::SaveAndRestore restore(
        in_short_branch_,
        mlir::isa<scf::IfOp>(block.getParentOp()) && llvm::hasNItemsOrLess(block, kShort));
    for (mlir::Operation& any : block) {
      llvm::TypeSwitch<mlir::Operation*>(&any)
          .Case([&](scf::IfOp op) { If(op); })
          .Case([&](scf::ForOp op) { For(op); })
          .Case<scf::YieldOp, simt::WaitCopiesOp>([](auto) {})
          .Case([&](simt::BarrierOp) { Barrier(); })
          .Case([&](simt::AdvanceOp op) { Advance(op); })
          .Case([&](simt::LoadOp op) {
            Bind(op.getWords(), LoadWords(op.getAddress(), op.getNumResults()));
          })
          .Case([&](simt::StoreOp op) { Store(op.getAddress(), Of(op.getWords())); })
          .Case([&](simt::StoreHalfOp op) { StoreHalf(op.getAddress(), Of(op.getBits())); })
          .Case([&](simt::SharedLoadOp op) {
            Bind(op.getWords(), SharedLoad(Of(op.getOffset()), op.getNumResults()));
          })
          .Case([&](simt::SharedStoreOp op) { SharedStore(Of(op.getOffset()), Of(op.getWords())); })
          .Case([&](simt::CopyAsyncOp op) {
            SharedStore(Of(op.getOffset()), LoadWords(op.getAddress(), 4));
          })
          .Case([&](simt::TileStoreOp op) {
            Do(OpCooperativeMatrixStoreNV, Ordered({TilePointer(op.getOffset()), Of(op.getTile()),
                                                    Int(op.getStride() / 4), Truth(false)}));
          })
          .Default([&](mlir::Operation* op) { Bind(op->getResults(), {Compute(op)}); });
    }
  }

  simt::KernelOp kernel_;
  const GpuTarget& target_;
  absl::Status status_;
  bool has_tiles_ = false;

  const Id glsl_ = NewId();
  const Id bool_ = Type(OpTypeBool);
  const Id int_ = Type(OpTypeInt, {32, 0});
  const Id float_ = Type(OpTypeFloat, {32});
  const Id pair_ = Vector(2);
  const Id floats_ = Type(OpTypeVector, {float_, 2});
  const Id two_words_ = Type(OpTypeStruct, {int_, int_});
  TileTypes tiles_;
  std::map<std::pair<uint32_t, bool>, Id> blocks_;

  Words variables_;
  Id shared_ = 0;
  std::map<BuiltIn, Id> built_ins_;
  std::map<Id, Id> tables_;
  llvm::DenseMap<mlir::Attribute, int64_t> table_offsets_;  // From large_tables_, in bytes.
  std::string letters_;                                     // Of those tables.
  Id large_tables_ = 0;

  Id label_ = 0;
  bool in_short_branch_ = false;
  llvm::DenseMap<mlir::Value, Id> ids_;
  llvm::DenseMap<mlir::Value, int64_t> offsets_;
};

}  // namespace
}  // namespace spirv

absl::StatusOr<std::string> EmitSpirv(simt::KernelOp kernel, const GpuTarget& target) {
  return spirv::Emitter(kernel, target).Emit();
}

}  // namespace lathe
