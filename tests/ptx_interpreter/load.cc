// Reads PTX text into kernels. Whatever it does not know is an error.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "tests/ptx_interpreter/forms.h"
#include "tests/ptx_interpreter/registers.h"

namespace lathe::ptx {
namespace {

using Text = std::string_view;
using std::to_string;

// Each target with the PTX version that brought it.
constexpr auto kTargets = std::to_array<Since>(
    {{75, 63}, {80, 70}, {86, 71}, {87, 74}, {89, 78}, {90, 78}, {100, 86}, {120, 87}});

std::optional<uint64_t> ParseDigits(Text digits, int base = 10) {
  uint64_t value = 0;
  const char* end = std::to_address(digits.end());
  const auto result = std::from_chars(std::to_address(digits.begin()), end, value, base);
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

class Tokens {
 public:
  explicit Tokens(Text text) : rest_(text) { Take(); }

  [[noreturn]] void Fail(const std::string& what,
                         cuda::Result code = cuda::Result::kInvalidPtx) const {
    throw Error{code, "PTX line " + to_string(line_) + ": " + what};
  }

  // Empty at the end.
  Text Peek() const { return next_; }
  int line() const { return line_; }  // Of the token last taken.

  Text Take() {
    line_ = next_line_;
    while (!rest_.empty()) {
      size_t skipped = absl::ascii_isspace(rest_[0]);
      if (rest_.starts_with("//")) skipped = std::min(rest_.find('\n'), rest_.size());
      if (!skipped) break;
      next_line_ += rest_[0] == '\n';
      rest_.remove_prefix(skipped);
    }
    const auto in_word = [](char c) {
      return absl::ascii_isalnum(c) || c == '.' || c == '%' || c == '_' || c == '$' || c == '"';
    };
    size_t length = 0;
    while (length < rest_.size()) {
      const size_t more = rest_.substr(length).starts_with("::") ? 2 : in_word(rest_[length]);
      if (!more) break;
      length += more;
    }
    const Text token = std::exchange(next_, rest_.substr(0, std::max<size_t>(length, 1)));
    rest_.remove_prefix(next_.size());
    return token;
  }

  bool Accept(Text token) { return next_ == token && !Take().empty(); }

  void Expect(Text token) {
    const Text found = Take();
    if (found != token) Unexpected(found, "'" + std::string(token) + "'");
  }

  [[noreturn]] void Unexpected(Text found, const std::string& wanted) const {
    Fail("expected " + wanted + " but found '" + std::string(found) + "'");
  }

  bool AtNumber() const {
    return next_ == "-" || (!next_.empty() && absl::ascii_isdigit(next_[0]));
  }

  // An integer, or a float's bits.
  uint64_t Number() {
    const bool negative = Accept("-");
    Text token = Take();
    if (token.ends_with('U')) token.remove_suffix(1);
    const bool hex = token.starts_with("0x") || token.starts_with("0f");
    const auto value = hex ? ParseDigits(token.substr(2), 16)
                           : ParseDigits(token, token.starts_with('0') ? 8 : 10);
    if (!value) Unexpected(token, "a number");
    return negative ? -*value : *value;
  }

  // A count or a size.
  int Count() {
    const uint64_t count = Number();
    if (count == 0 || count > 1 << 24) Fail("the count " + to_string(count) + " is out of range");
    return count;
  }

  // Of a type such as .b32.
  int TypeBits() {
    const Text type = Take();
    if (type == ".pred") return 1;
    for (const int bits : {8, 16, 32, 64}) {
      if (type.size() > 2 && type[0] == '.' && std::strchr("bsuf", type[1]) &&
          ParseDigits(type.substr(2)) == bits) {
        return bits;
      }
    }
    Unexpected(type, "a type");
  }

 private:
  Text rest_, next_;
  int line_ = 1, next_line_ = 1;
};

class Loader : Tokens {
 public:
  Loader(Text text, Memory& memory) : Tokens(text), memory_(memory) {
    if (text.starts_with("// ")) title_ = text.substr(3, text.find('\n') - 3);
  }

  Module ReadModule(int device_sm, int newest_ptx) {
    ReadHeader(device_sm, newest_ptx);
    while (!Peek().empty()) {
      if (Accept(".visible") || Accept(".weak")) continue;
      if (Accept(".entry")) {
        ReadKernel();
      } else if (!ReadVariable()) {
        Unexpected(Take(), "a kernel or a variable");
      }
    }
    return std::move(module_);
  }

 private:
  struct Symbol {
    Text name;
    char space;  // As in Form::operands, or 'r' for registers.
    // Or the first register's number. A kernel places a shared variable when it first names it.
    std::optional<uint64_t> address;
    int size = 0;  // In bytes; or how many registers have this name and a number.
    int alignment = 1;
  };

  void ReadHeader(int device_sm, int newest_ptx) {
    Expect(".version");
    const Text version = Take();
    if (version.size() != 3 || version[1] != '.') Unexpected(version, "a version");
    level_.ptx = (version[0] - '0') * 10 + version[2] - '0';
    if (level_.ptx > newest_ptx) {
      Fail("unsupported .version " + std::string(version) + "; this driver's is " +
               Dotted(newest_ptx),
           cuda::Result::kUnsupportedPtxVersion);
    }
    Expect(".target");
    const std::string name(Take());
    const auto* target =
        std::ranges::find(kTargets, name, [](Since t) { return "sm_" + to_string(t.sm); });
    if (target == kTargets.end()) Unexpected(name, "a target");
    level_.sm = target->sm;
    Require(name, *target);
    if (level_.sm > device_sm)
      Fail(name + " is newer than the device's sm_" + to_string(device_sm));
    Expect(".address_size");
    Expect("64");
  }

  static std::string Dotted(int ptx) { return to_string(ptx / 10) + "." + to_string(ptx % 10); }

  void Require(Text what, Since since) const {
    if (since.sm > level_.sm) Fail(std::string(what) + " needs .target sm_" + to_string(since.sm));
    if (since.ptx > level_.ptx) Fail(std::string(what) + " needs .version " + Dotted(since.ptx));
  }

  bool ReadVariable() {
    const bool shared = Accept(".shared");
    if (!shared && !Accept(".global")) return false;
    const int alignment = Accept(".align") ? Count() : 1;
    const int bytes = (TypeBits() + 7) / 8;
    Symbol symbol{Take(), shared ? 's' : 'g', {}, bytes, std::max(alignment, bytes)};
    if (Accept("[")) {
      symbol.size *= Count();
      Expect("]");
    }
    if (!shared) {
      symbol.address = module_.variables.emplace_back(memory_.Allocate(symbol.size));
      uint8_t* data = memory_.Find(*symbol.address, symbol.size);
      std::memset(data, 0, symbol.size);
      if (Accept("=")) {
        const bool list = Accept("{");
        for (int offset = 0; offset == 0 || Accept(","); offset += bytes) {
          const uint64_t value = Number();
          if (offset == symbol.size) Fail("too many values");
          std::memcpy(data + offset, &value, bytes);
        }
        if (list) Expect("}");
      }
    }
    Expect(";");
    symbols_.push_back(symbol);
    return true;
  }

  Extent ReadExtent() {
    Extent extent = {1, 1, 1};
    for (int axis = 0; axis == 0 || (axis < 3 && Accept(",")); ++axis) extent[axis] = Count();
    return extent;
  }

  void ReadKernel() {
    const std::string name(Take());
    kernel_ = {.name = name, .title = title_.empty() ? name : title_, .sm = level_.sm};
    registers_ = {};
    labels_.clear();
    branches_.clear();
    const std::vector<Symbol> outside = symbols_;

    Expect("(");
    for (uint32_t end = 0; !Accept(")");) {
      if (end) Expect(",");
      Expect(".param");
      const uint32_t bytes = (TypeBits() + 7) / 8, offset = (end + bytes - 1) / bytes * bytes;
      if (Accept(".ptr")) Accept(".global");
      if (Accept(".align")) Count();
      symbols_.push_back({Take(), 'k', offset});
      kernel_.parameters.push_back({offset, bytes});
      end = offset + bytes;
    }
    while (!Accept("{")) {
      if (Accept(".reqntid")) {
        kernel_.required_block = ReadExtent();
      } else if (Accept(".maxntid")) {
        const Extent most = ReadExtent();
        kernel_.max_threads = std::min(kernel_.max_threads, most[0] * most[1] * most[2]);
      } else if (Accept(".minnctapersm") || Accept(".maxnreg")) {
        Count();
      } else {
        Expect("{");
      }
    }
    ReadScope();
    kernel_.code.push_back({.flow = Flow::kExit});

    for (const auto& [instruction, label] : branches_) {
      if (!labels_.contains(label)) Fail("unknown label " + std::string(label));
      kernel_.code[instruction].offsets[0] = labels_[label];
    }
    if (!registers_.Assign(kernel_)) Fail("too many registers");
    module_.kernels.push_back(std::move(kernel_));
    symbols_ = outside;
  }

  void ReadScope() {
    const size_t outside = symbols_.size();
    while (!Accept("}")) {
      if (Accept("{")) {
        ReadScope();
      } else if (Accept(".reg")) {
        const int bits = TypeBits();
        do {
          Symbol symbol{Take(), 'r'};
          if (Accept("<")) {
            symbol.size = Count();
            Expect(">");
          }
          symbol.address = registers_.Declare(bits, std::max(symbol.size, 1));
          symbols_.push_back(symbol);
        } while (Accept(","));
        Expect(";");
      } else if (Accept(".pragma")) {
        while (!Peek().empty() && Take() != ";") continue;
      } else if (!ReadVariable()) {
        ReadStatement();
      }
    }
    symbols_.resize(outside);
  }

  void ReadStatement() {
    Instruction in{};
    const int place = kernel_.code.size();
    in.guarded = Accept("@");
    in.negated = in.guarded && Accept("!");
    const int guard = in.guarded ? ReadRegister(1, false) : -1;
    if (in.guarded) registers_.Use(guard, place, Instruction::kGuard, false);
    const Text name = Take();
    if (!in.guarded && Accept(":")) {
      if (!labels_.emplace(name, place).second) Fail("a second label " + std::string(name));
      return registers_.Label();
    }
    const Form* form = FindForm(name.starts_with("mov.b") ? NameOfMove(name) : name);
    if (!form) Fail("unknown instruction '" + std::string(name) + "'");
    Require(name, form->since);
    in.run = form->run;
    in.flow = form->flow;
    in.line = line();

    int operand = 0, addresses = 0;
    std::vector<int> half_filled;
    for (const char& kind : form->operands) {
      if (const size_t size = Text("pPhHwWdD").find(kind); size != Text::npos) {
        const int bits = size < 2 ? 1 : 8 << size / 2;
        const bool written = size % 2;
        const int number = !written      ? ReadSource(bits, form->takes_wider)
                           : Accept("_") ? registers_.Declare(bits)
                                         : ReadRegister(bits, form->takes_wider);
        registers_.Use(number, place, operand++, written && !in.guarded);
        if (written && bits < 64 && registers_.Bits(number) == 64) half_filled.push_back(number);
      } else if (kind == 'g' || kind == 's' || kind == 'k') {
        Expect("[");
        const Symbol* symbol = FindSymbol(Peek());
        if (kind == 'k' && !symbol) Unexpected(Take(), "a parameter");
        if (symbol && symbol->space != kind && (symbol->space != 'r' || kind == 'k')) {
          Fail(std::string(Take()) + " is in another state space");
        }
        registers_.Use(ReadSource(kind == 'g' ? 64 : 32, true), place, operand++, false);
        in.offsets[addresses++] = Accept("+") ? Number() : 0;
        Expect("]");
      } else if (kind == 'l') {
        branches_.emplace_back(place, Take());
      } else {
        Expect(kind == 'x' ? "16" : Text(&kind, 1));
      }
    }
    Expect(";");
    kernel_.code.push_back(in);

    // Handlers fill one row, so another instruction extends it to a 64-bit register.
    for (const int number : half_filled) {
      in.run = FindForm(form->is_signed ? "cvt.s64.s32" : "cvt.u64.u32")->run;
      for (const int i : {0, 1}) registers_.Use(number, kernel_.code.size(), i, false);
      if (in.guarded) registers_.Use(guard, kernel_.code.size(), Instruction::kGuard, false);
      kernel_.code.push_back(in);
    }
  }

  std::string NameOfMove(Text name) const {
    Tokens ahead = *this;
    if (ahead.Take() == "{") return std::string(name) + ".unpack";
    return std::string(name) + (ahead.Accept(",") && ahead.Accept("{") ? ".pack" : "");
  }

  Symbol* FindSymbol(Text name) {
    for (size_t i = symbols_.size(); i-- > 0;) {
      if (symbols_[i].name == name) return &symbols_[i];
    }
    return nullptr;
  }

  int ReadRegister(int bits, bool or_wider) {
    const Text name = Take();
    const Text family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    const int64_t index = ParseDigits(name.substr(family.size())).value_or(-1);
    const Symbol* symbol = FindSymbol(family);
    int number = 0;
    if (symbol && symbol->space == 'r' && index >= 0 && index < symbol->size) {
      number = *symbol->address + index;
    } else if (symbol = FindSymbol(name); symbol && symbol->space == 'r' && !symbol->size) {
      number = *symbol->address;
    } else {
      Unexpected(name, "a declared register");
    }
    const int has = registers_.Bits(number);
    if (has < bits || (has > bits && !or_wider)) {
      Fail(std::string(name) + " has " + to_string(has) + " bits, not " + to_string(bits));
    }
    return number;
  }

  int ReadSource(int bits, bool or_wider) {
    if (AtNumber()) return registers_.Constant(bits, bits == 1 ? Number() != 0 : Number());
    if (const auto* special = std::ranges::find(kSpecialRegisters, Peek());
        special != kSpecialRegisters.end() && bits <= 32) {
      Take();
      return special - kSpecialRegisters.begin();
    }
    Symbol* symbol = FindSymbol(Peek());
    if (!symbol || symbol->space == 'r') return ReadRegister(bits, or_wider);
    Take();
    if (!symbol->address) {
      const int alignment = symbol->alignment;
      symbol->address = (kernel_.shared_bytes + alignment - 1) / alignment * alignment;
      kernel_.shared_bytes = *symbol->address + symbol->size;
      if (kernel_.shared_bytes > kMaxSharedBytes) Fail(kernel_.name + " uses too much shared data");
    }
    return registers_.Constant(bits, *symbol->address);
  }

  Memory& memory_;
  std::string title_;
  Since level_;
  Module module_;
  std::vector<Symbol> symbols_;

  Kernel kernel_;
  Registers registers_;
  std::unordered_map<Text, int> labels_;
  std::vector<std::pair<int, Text>> branches_;
};

}  // namespace

Module Load(std::string_view text, int device_sm, int newest_ptx, Memory& memory) {
  return Loader(text, memory).ReadModule(device_sm, newest_ptx);
}

}  // namespace lathe::ptx
