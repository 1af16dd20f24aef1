// Prints a simt kernel as Metal Shading Language 3.0, one statement per op. Every i32 is a uint,
// so arithmetic wraps around. The driver binds one array of 64-bit words: the number of the first
// workgroup, since it cuts long dispatches into parts, and then the kernel's arguments.
#include <cmath>

#include "absl/strings/str_format.h"
#include "codegen/gpu/emitters.h"
#include "llvm/ADT/StringMap.h"
#include "runtime/program.h"
#include "support/status.h"

namespace lathe {
namespace {

// No compile option forbids contraction. Older compilers know only the second pragma.
constexpr const char* kPrelude = R"(#include <metal_stdlib>
#pragma METAL fp contract(off)
#pragma STDC FP_CONTRACT OFF
using namespace metal;

inline uint dot4(uint a, uint b, uint sum) {
  char4 x = as_type<char4>(a);
  char4 y = as_type<char4>(b);
  return sum + uint(int(x.x) * int(y.x) + int(x.y) * int(y.y) + int(x.z) * int(y.z) +
                    int(x.w) * int(y.w));
}
)";

// $0 to $2 are the operands, and $t is the result's type.
const llvm::StringMap<const char*> kSpellings = {
    {"arith.addi", "$0 + $1"},
    {"arith.subi", "$0 - $1"},
    {"arith.muli", "$0 * $1"},
    {"arith.divui", "$0 / $1"},
    {"arith.remui", "$0 % $1"},
    {"arith.shli", "$0 << $1"},
    {"arith.shrui", "$0 >> $1"},
    {"arith.shrsi", "uint(int($0) >> $1)"},
    {"arith.minsi", "uint(min(int($0), int($1)))"},
    {"arith.maxsi", "uint(max(int($0), int($1)))"},
    {"arith.andi", "$0 & $1"},
    {"arith.ori", "$0 | $1"},
    {"arith.xori", "$0 ^ $1"},
    {"arith.cmpi eq", "$0 == $1"},
    {"arith.cmpi slt", "int($0) < int($1)"},
    {"arith.cmpi sle", "int($0) <= int($1)"},
    {"arith.cmpf oeq", "$0 == $1"},
    {"arith.cmpf olt", "$0 < $1"},
    {"arith.cmpf ole", "$0 <= $1"},
    {"arith.select", "$0 ? $1 : $2"},
    {"arith.addf", "$0 + $1"},
    {"arith.subf", "$0 - $1"},
    {"arith.mulf", "$0 * $1"},
    {"arith.divf", "$0 / $1"},
    {"arith.sitofp", "float(int($0))"},
    {"arith.fptosi", "uint(int($0))"},
    {"arith.bitcast", "as_type<$t>($0)"},
    {"simt.thread_id", "thread_id"},
    {"simt.group_id", "uint(arguments[0]) + group_id"},
    {"simt.subgroup_id", "subgroup_id"},
    {"simt.barrier", "threadgroup_barrier(mem_flags::mem_threadgroup)"},
    {"simt.load_half", "uint(*reinterpret_cast<const device ushort*>($0))"},
    {"simt.load_pointer", "reinterpret_cast<$t>(*reinterpret_cast<const device ulong*>($0))"},
    {"simt.store_half", "*reinterpret_cast<device ushort*>($0) = ushort($1)"},
    {"simt.copy_async",
     "*reinterpret_cast<threadgroup uint4*>(scratch + $0) = "
     "*reinterpret_cast<const device uint4*>($1)"},
    {"simt.dot", "dot4($0, $1, $2)"},
    {"simt.fma", "fma($0, $1, $2)"},
    {"simt.sqrt", "precise::sqrt($0)"},
    {"simt.unpack_half", "float(as_type<half>(ushort($0)))"},
    {"simt.pack_halves", "as_type<uint>(half2(half($0), half($1)))"},
    {"simt.tile_zero", "make_filled_simdgroup_matrix<float, 8, 8>(0.0f)"},
};

const char* TypeName(mlir::Type type) {
  if (type.isInteger()) return type.isInteger(1) ? "bool" : "uint";
  if (type.isF32()) return "float";
  if (mlir::isa<simt::PointerType>(type)) return "device uchar*";
  return mlir::isa<simt::TileCType>(type) ? "simdgroup_float8x8" : "simdgroup_half8x8";
}

const char* WordsType(size_t words) { return words == 1 ? "uint" : words == 2 ? "uint2" : "uint4"; }

std::string Bits(float value) { return absl::StrFormat("0x%08xu", std::bit_cast<uint32_t>(value)); }

std::string Literal(mlir::Attribute attribute) {
  if (auto truth = mlir::dyn_cast<mlir::BoolAttr>(attribute)) {
    return truth.getValue() ? "true" : "false";
  }
  if (auto integer = mlir::dyn_cast<mlir::IntegerAttr>(attribute)) {
    return std::to_string(integer.getValue().getZExtValue()) + "u";
  }
  const float value = mlir::cast<mlir::FloatAttr>(attribute).getValue().convertToFloat();
  // Nine digits name a float exactly.
  if (std::isnormal(value) || value == 0) return absl::StrFormat("%.8ef", value);
  return "as_type<float>(" + Bits(value) + ")";
}

class Printer {
 public:
  absl::StatusOr<std::string> Print(simt::KernelOp kernel) {
    for (mlir::BlockArgument argument : kernel.getCode().getArguments()) {
      const std::string word = Cat("(arguments[", argument.getArgNumber() + 1, "])");
      const bool pointer = mlir::isa<simt::PointerType>(argument.getType());
      Define(argument, (pointer ? "reinterpret_cast<device uchar*>" : "uint") + word);
    }
    PrintBlock(kernel.getCode().front());
    RETURN_IF_ERROR(status_);

    std::string text = Cat("// ", kernel.getSymName().str(), '\n', kPrelude, '\n');
    for (const auto [index, table] : llvm::enumerate(tables_)) {
      text += Cat("constant uint table", index, "[] = {");
      for (const uint32_t entry : table.asArrayRef()) text += Cat(entry, "u, ");
      text += "};\n";
    }
    // Without the attribute, a kernel with many registers might allow fewer threads than it needs.
    return Cat(
        text, "[[max_total_threads_per_threadgroup(", kernel.getThreads(), ")]]\n", "kernel void ",
        kGpuEntry, "(\n    constant ulong* arguments [[buffer(0)]],\n",
        kernel.getSharedBytes() > 0 ? "    threadgroup uchar* scratch [[threadgroup(0)]],\n" : "",
        "    uint thread_id [[thread_index_in_threadgroup]],\n"
        "    uint subgroup_id [[simdgroup_index_in_threadgroup]],\n"
        "    uint group_id [[threadgroup_position_in_grid]]) {\n",
        body_, "}\n");
  }

 private:
  std::string Name(mlir::Value value) const { return names_.lookup(value); }
  void Line(const std::string& text) { body_.append(2 * depth_, ' ').append(text) += '\n'; }

  std::string Variable(const char* type, const std::string& initial) {
    std::string name = "v" + std::to_string(variables_++);
    Line(type + (" " + name) + (initial.empty() ? "" : " = ") + initial + ";");
    return name;
  }
  std::string Define(mlir::Value value, const std::string& initial = "") {
    return names_[value] = Variable(TypeName(value.getType()), initial);
  }

  void PrintBlock(mlir::Block& block) {
    for (mlir::Operation& op : block) PrintOp(&op);
  }
  void PrintNested(const std::string& head, mlir::Block& block) {
    Line(head + " {");
    ++depth_;
    PrintBlock(block);
    --depth_;
    Line("}");
  }

  void PrintOp(mlir::Operation* any) {
    llvm::TypeSwitch<mlir::Operation*>(any)
        .Case([&](mlir::arith::ConstantOp op) { names_[op] = Literal(op.getValue()); })
        .Case([&](mlir::arith::CmpIOp op) { Spell(op, stringifyEnum(op.getPredicate())); })
        .Case([&](mlir::arith::CmpFOp op) { Spell(op, stringifyEnum(op.getPredicate())); })
        .Case([&](mlir::scf::ForOp op) { PrintLoop(op); })
        .Case([&](mlir::scf::YieldOp op) { PrintYield(op); })
        .Case([&](mlir::scf::IfOp op) {
          PrintNested("if (" + Name(op.getCondition()) + ")", *op.thenBlock());
          if (op.elseBlock()) PrintNested("else", *op.elseBlock());
        })
        .Case([&](simt::AdvanceOp op) {
          Define(op, absl::StrFormat("%s + long(int(%s)) * %d", Name(op.getBase()),
                                     Name(op.getIndex()), op.getStrideAttr().getInt()));
        })
        .Case([&](simt::LoadOp op) { PrintLoad(op.getAddress(), op.getWords()); })
        .Case([&](simt::SharedLoadOp op) { PrintLoad(op.getOffset(), op.getWords()); })
        .Case([&](simt::StoreOp op) { PrintStore(op.getAddress(), op.getWords()); })
        .Case([&](simt::SharedStoreOp op) { PrintStore(op.getOffset(), op.getWords()); })
        .Case([](simt::WaitCopiesOp) {})  // Metal's copies are done at once.
        .Case([&](simt::LookupOp op) {
          const size_t table = llvm::find(tables_, op.getTableAttr()) - tables_.begin();
          if (table == tables_.size()) tables_.push_back(op.getTableAttr());
          Define(op, Cat("table", table, '[', Name(op.getIndex()), ']'));
        })
        .Case([&](simt::TileLoadOp op) {
          Line(absl::StrFormat("simdgroup_load(%s, %s, %d, ulong2(0, 0), %s);", Define(op),
                               Pointer("const ", "half", op.getOffset()), op.getStride() / 2,
                               op.getTransposed() ? "true" : "false"));
        })
        .Case([&](simt::TileMultiplyOp op) {
          const std::string sum = Define(op);
          Line(absl::StrFormat("simdgroup_multiply_accumulate(%s, %s, %s, %s);", sum,
                               Name(op.getA()), Name(op.getB()), Name(op.getC())));
        })
        .Case([&](simt::TileStoreOp op) {
          Line(absl::StrFormat("simdgroup_store(%s, %s, %d);", Name(op.getTile()),
                               Pointer("", "float", op.getOffset()), op.getStride() / 4));
        })
        .Default([&](mlir::Operation* op) { Spell(op); });
  }

  void Spell(mlir::Operation* op, llvm::StringRef predicate = "") {
    const std::string key =
        (op->getName().getStringRef() + (predicate.empty() ? "" : " ") + predicate).str();
    const char* at = kSpellings.lookup(key);
    if (!at) return status_.Update(absl::UnimplementedError("Metal has no form of " + key));
    std::string text;
    for (; *at; ++at) {
      if (*at != '$') {
        text += *at;
      } else if (*++at == 't') {
        text += TypeName(op->getResult(0).getType());
      } else {
        text += Name(op->getOperand(*at - '0'));
      }
    }
    if (op->getNumResults() == 0) return Line(text + ";");
    Define(op->getResult(0), text);
  }

  // `where` is an address, or an offset in threadgroup memory.
  std::string Pointer(const char* qualifier, const char* type, mlir::Value where) const {
    const bool shared = where.getType().isInteger();
    return absl::StrFormat("reinterpret_cast<%s%s %s*>(%s%s)", qualifier,
                           shared ? "threadgroup" : "device", type, shared ? "scratch + " : "",
                           Name(where));
  }

  void PrintLoad(mlir::Value where, mlir::ValueRange words) {
    const char* type = WordsType(words.size());
    const std::string all = Variable(type, "*" + Pointer("const ", type, where));
    for (size_t i = 0; i < words.size(); ++i) {
      names_[words[i]] = words.size() == 1 ? all : all + '.' + "xyzw"[i];
    }
  }

  void PrintStore(mlir::Value where, mlir::ValueRange words) {
    const char* type = WordsType(words.size());
    std::string list;
    for (const mlir::Value word : words) list += (list.empty() ? "" : ", ") + Name(word);
    Line("*" + Pointer("", type, where) + " = " + type + "(" + list + ");");
  }

  // One variable holds a carried value during the loop, and the result after it.
  void PrintLoop(mlir::scf::ForOp loop) {
    for (auto [result, carried, initial] :
         llvm::zip(loop.getResults(), loop.getRegionIterArgs(), loop.getInitArgs())) {
      names_[carried] = Define(result, Name(initial));
    }
    const std::string i = names_[loop.getInductionVar()] = "i" + std::to_string(depth_);
    PrintNested(absl::StrFormat("for (uint %s = %s; int(%s) < int(%s); %s += %s)", i,
                                Name(loop.getLowerBound()), i, Name(loop.getUpperBound()), i,
                                Name(loop.getStep())),
                *loop.getBody());
  }

  // Carried values may trade places, so those are copied before any is assigned.
  void PrintYield(mlir::scf::YieldOp yield) {
    std::vector<std::string> next;
    for (const mlir::Value value : yield.getResults()) {
      const bool copy = llvm::is_contained(yield->getBlock()->getArguments(), value);
      next.push_back(copy ? Variable(TypeName(value.getType()), Name(value)) : Name(value));
    }
    for (auto [result, value] : llvm::zip(yield->getParentOp()->getResults(), next)) {
      Line(Name(result) + " = " + value + ";");
    }
  }

  llvm::DenseMap<mlir::Value, std::string> names_;
  std::vector<mlir::DenseI32ArrayAttr> tables_;
  std::string body_;
  int depth_ = 1;
  int variables_ = 0;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::string> EmitMsl(simt::KernelOp kernel, const GpuTarget& target) {
  const mlir::WalkResult tiles = kernel.walk([](mlir::Operation* op) {
    return mlir::WalkResult(mlir::failure(mlir::isa<simt::TileZeroOp, simt::TileLoadOp>(op)));
  });
  if (tiles.wasInterrupted() && !target.has_matrix()) {
    return Invalid(kernel.getSymName().str(), " uses a matrix unit, and ", target.Name(),
                   " has none");
  }
  return Printer().Print(kernel);
}

}  // namespace lathe
