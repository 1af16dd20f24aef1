// Instructions that compute each lane's result from that lane's operands. Each is a function of
// scalars, whose signature gives the operands, and the compiler vectorises it over the lanes.
#include <cmath>
#include <limits>
#include <utility>

#include "tests/ptx_interpreter/forms.h"
#include "tests/ptx_interpreter/warp.h"

namespace lathe::ptx {
namespace {

using Half = _Float16;
using U16 = uint16_t;
using U32 = uint32_t;
using U64 = uint64_t;

template <class T>
constexpr U32 kBits = 8 * sizeof(T);

template <class F, class Signature = decltype(&F::operator())>
struct Lanewise;

template <class F, class R, class... A>
struct Lanewise<F, R (F::*)(A...) const> {
  static constexpr int kCount = sizeof...(A);

  // Idle lanes compute too, so no function may trap. `part` picks a row of a packed operand.
  template <size_t... kI>
  static void Compute(const Instruction& in, const Row* rows, int part, Row* __restrict result,
                      std::index_sequence<kI...>) {
    const Row* from[] = {rows + in.rows[kI + 1] + part...};
    for (int lane = 0; lane < kLanes; ++lane) Put<R>(result, lane, F{}(Get<A>(from[kI], lane)...));
  }

  template <int kParts>
  static void Run(const Instruction& in, Warp& warp) {
    Row result[kRowsOf<R> * kParts];
    for (int part = 0; part < kParts; ++part) {
      Compute(in, warp.rows, part, result + part, std::index_sequence_for<A...>());
    }
    for (int i = 0; i < kRowsOf<R> * kParts; ++i) Commit(warp, in.rows[0] + i, result[i]);
  }

  static constexpr char kOperands[] = {kWritten<R>, kRead<A>..., 0};
};

// The type names that mean T: its own, and with `kAnySign` all of its size.
template <class T, bool kAnySign = false>
std::string Name() {
  const std::string bits = std::to_string(kBits<T>);
  if (kAnySign) return "b" + bits + "|s" + bits + "|u" + bits;
  return (!std::is_integral_v<T> ? "f" : std::is_signed_v<T> ? "s" : "u") + bits;
}

class Table {
 public:
  explicit Table(Forms& forms) : forms_(forms) {}

  // Until the next call, this ends every name.
  void For(std::string type) { type_ = std::move(type); }

  template <class F>
  void operator()(std::string_view name, F, Since since = {}) {
    Define(name, Lanewise<F>::template Run<1>, Lanewise<F>::kOperands, since);
  }

  // On both floats of 64-bit registers.
  template <class F>
  void Twice(std::string_view name, F) {
    Define(name, Lanewise<F>::template Run<2>, Lanewise<F>::kCount == 2 ? "Ddd" : "Dddd",
           {100, 86});
  }

  template <class To, class From, class F>
  void Convert(std::string_view name, F) {
    For(Name<To>() + "." + Name<From>());
    Define(name, Lanewise<F>::template Run<1>, Lanewise<F>::kOperands, {}, true,
           std::is_integral_v<To> && std::is_signed_v<To>);
  }

 private:
  [[gnu::noinline]] void Define(std::string_view name, Handler run, std::string_view operands,
                                Since since, bool takes_wider = false, bool is_signed = false) {
    std::string list;
    for (const char operand : operands) list += {operand, ','};
    list.pop_back();
    Add(forms_, std::string(name) + "." + type_,
        {run, list, since, Flow::kNext, takes_wider, is_signed});
  }

  Forms& forms_;
  std::string type_;
};

// The low `count` bits set, for any count.
template <class T>
T Ones(U32 count) {
  return count >= kBits<T> ? ~T{0} : (T{1} << count) - 1;
}

template <class T>
T ShiftLeft(T a, U32 count) {
  return count >= kBits<T> ? 0 : a << count;
}

template <class T>
T ShiftRight(T a, U32 count) {
  if (std::is_signed_v<T>) return a >> std::min(count, kBits<T> - 1);
  return count >= kBits<T> ? 0 : a >> count;
}

template <class T>
T ExtractBits(T a, U32 start, U32 count) {
  using U = std::make_unsigned_t<T>;
  const U field = ShiftRight(a, start & 0xFF), mask = Ones<U>(count & 0xFF);
  const bool negative = std::is_signed_v<T> && (field & mask & ~(mask >> 1));
  return negative ? field | ~mask : field & mask;
}

U32 Permute(U32 a, U32 b, U32 selectors) {
  U32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const U32 selector = selectors >> 4 * i;
    const U32 byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xFF;
    result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

U32 LookUpBits(U32 a, U32 b, U32 c, U32 table) {
  U32 result = 0;
  for (int i = 0; i < 8; ++i) {
    result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  }
  return result;
}

template <class A, class B>
U32 Dot(U32 a, U32 b, U32 sum) {
  for (int i = 0; i < 32; i += 8) sum += static_cast<A>(a >> i) * static_cast<B>(b >> i);
  return sum;
}

// Saturates, and gives 0 for NaN; but into 64 bits, the top bit alone.
template <class T>
T ToInteger(float whole) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(whole)) return sizeof(T) == 8 ? static_cast<T>(U64{1} << 63) : 0;
  if (whole >= static_cast<float>(Limits::max())) return Limits::max();
  return whole <= static_cast<float>(Limits::min()) ? Limits::min() : static_cast<T>(whole);
}

// Skips NaN, and puts -0 below +0.
float Least(float a, float b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

U32 Pack(Half low, Half high) {
  Row halves;
  Put(&halves, 0, low);
  Put(&halves, 1, high);
  return halves[0] | halves[1] << 16;
}

template <class F, class... A>
U32 OnBothHalves(F f, A... words) {
  const auto half = [](U32 word) { return std::bit_cast<Half>(static_cast<U16>(word)); };
  return Pack(f(half(words)...), f(half(words >> 16)...));
}

template <class T>
void Unpack(const Instruction& in, Warp& warp) {
  Row parts[2];
  for (int lane = 0; lane < kLanes; ++lane) {
    const T whole = Get<T>(warp.rows + in.rows[2], lane);
    parts[0][lane] = static_cast<U32>(whole);
    parts[1][lane] = whole >> kBits<T> / 2;
  }
  for (int i = 0; i < 2; ++i) Commit(warp, in.rows[i], parts[i]);
}

template <class T>
void AddOrder(Table& add) {
  add("setp.lt", [](T a, T b) { return a < b; });
  add("setp.le", [](T a, T b) { return a <= b; });
  add("setp.gt", [](T a, T b) { return a > b; });
  add("setp.ge", [](T a, T b) { return a >= b; });
}

// Where the sign makes no difference. `Big` keeps C++ from promoting to a signed type.
template <class T, class Big = decltype(T{} + 0U)>
void AddBits(Table& add) {
  add.For(Name<T, true>() + (sizeof(T) == 4 ? "|f32" : ""));
  add("mov", [](T a) { return a; });
  add("selp", [](T a, T b, bool p) { return p ? a : b; });
  add.For(Name<T, true>());
  add("setp.eq", [](T a, T b) { return a == b; });
  add("setp.ne", [](T a, T b) { return a != b; });
  add.For(Name<T>() + "|" + Name<std::make_signed_t<T>>());
  add("add", [](T a, T b) -> T { return a + b; });
  add("sub", [](T a, T b) -> T { return a - b; });
  add("mul.lo", [](T a, T b) -> T { return Big{a} * b; });
  add("mad.lo", [](T a, T b, T c) -> T { return Big{a} * b + c; });
  add.For(Name<std::make_signed_t<T>>());
  add("neg", [](T a) -> T { return -a; });
  add("abs", [](T a) -> T { return a >> (kBits<T> - 1) ? -a : a; });
  add.For("b" + std::to_string(kBits<T>));
  add("and", [](T a, T b) -> T { return a & b; });
  add("or", [](T a, T b) -> T { return a | b; });
  add("xor", [](T a, T b) -> T { return a ^ b; });
  add("not", [](T a) -> T { return ~a; });
  add("shl", [](T a, U32 count) { return ShiftLeft(a, count); });
  add("shr", [](T a, U32 count) { return ShiftRight(a, count); });
  if constexpr (sizeof(T) > 2) {
    add("popc", [](T a) { return std::popcount(a); });
    add("clz", [](T a) { return std::countl_zero(a); });
    add("bfi", [](T field, T into, U32 start, U32 count) {
      const T mask = ShiftLeft(Ones<T>(count & 0xFF), start & 0xFF);
      return (into & ~mask) | (ShiftLeft(field, start & 0xFF) & mask);
    });
  }
}

template <class T, class Wide>
void AddInteger(Table& add) {
  add.For(Name<T>());
  AddOrder<T>(add);
  add("min", [](T a, T b) { return a < b ? a : b; });
  add("max", [](T a, T b) { return a < b ? b : a; });
  add("shr", [](T a, U32 count) { return ShiftRight(a, count); });
  add("mul.hi", [](T a, T b) -> T { return Wide{a} * b >> kBits<T>; });
  add("div", [](T a, T b) -> T { return b ? Wide{a} / b : -1; });
  add("rem", [](T a, T b) -> T { return b ? Wide{a} % b : -1; });
  if constexpr (sizeof(T) > 2) {
    add("bfe", [](T a, U32 start, U32 count) { return ExtractBits(a, start, count); });
  }
  if constexpr (sizeof(T) < 8) {
    using Sum = std::make_unsigned_t<Wide>;
    add("mul.wide", [](T a, T b) { return Wide{a} * b; });
    add("mad.wide", [](T a, T b, Sum c) { return static_cast<Sum>(Wide{a} * b) + c; });
  }
}

template <class T>
void AddFloat(Table& add) {
  add.For(Name<T>());
  AddOrder<T>(add);
  add("setp.eq", [](T a, T b) { return a == b; });
  add("setp.ne", [](T a, T b) { return a < b || a > b; });
  add("setp.equ", [](T a, T b) { return !(a < b || a > b); });
  add("setp.neu", [](T a, T b) { return a != b; });
  add("setp.ltu", [](T a, T b) { return !(a >= b); });
  add("setp.leu", [](T a, T b) { return !(a > b); });
  add("setp.gtu", [](T a, T b) { return !(a <= b); });
  add("setp.geu", [](T a, T b) { return !(a < b); });
  add("setp.nan", [](T a, T b) -> bool { return __builtin_isunordered(a, b); });
  add("setp.num", [](T a, T b) { return !__builtin_isunordered(a, b); });
  add("add.rn|", [](T a, T b) -> T { return a + b; });
  add("sub.rn|", [](T a, T b) -> T { return a - b; });
  add("mul.rn|", [](T a, T b) -> T { return a * b; });
  add("neg", [](T a) -> T { return -a; });
  add("abs", [](T a) -> T { return std::fabs(static_cast<float>(a)); });
}

template <class To, class... From>
void AddConversionsTo(Table& add) {
  (add.Convert<To, From>("cvt", [](From a) { return static_cast<To>(+a); }), ...);
}

template <class... T>
void AddConversions(Table& add) {
  (AddConversionsTo<T, T...>(add), ...);
  (add.Convert<float, T>("cvt.rn", [](T a) { return static_cast<float>(a); }), ...);
  // An integer that f32 would round overflows f16 anyway.
  (add.Convert<Half, T>("cvt.rn", [](T a) { return static_cast<Half>(static_cast<float>(a)); }),
   ...);
  (add.Convert<T, float>("cvt.rzi", [](float a) { return ToInteger<T>(a); }), ...);
  (add.Convert<T, Half>("cvt.rzi", [](Half a) { return ToInteger<T>(a); }), ...);
}

void AddFloats(Table& add) {
  AddFloat<Half>(add);
  constexpr auto kFma = [](Half a, Half b, Half c) {
    return static_cast<Half>(static_cast<double>(a) * b + c);
  };
  add("fma.rn", kFma);
  add.For("f16x2");
  add("add.rn|", [](U32 a, U32 b) { return OnBothHalves(std::plus<Half>(), a, b); });
  add("sub.rn|", [](U32 a, U32 b) { return OnBothHalves(std::minus<Half>(), a, b); });
  add("mul.rn|", [](U32 a, U32 b) { return OnBothHalves(std::multiplies<Half>(), a, b); });
  add("fma.rn", [](U32 a, U32 b, U32 c) { return OnBothHalves(decltype(kFma)(), a, b, c); });
  add("neg", [](U32 a) { return a ^ 0x80008000; });

  AddFloat<float>(add);
  add("fma.rn", [](float a, float b, float c) { return std::fma(a, b, c); });
  add("div.rn|full|approx", [](float a, float b) { return a / b; });
  add("rcp.rn|approx", [](float a) { return 1 / a; });
  add("sqrt.rn|approx", [](float a) { return std::sqrt(a); });
  add("rsqrt.approx", [](float a) { return 1 / std::sqrt(a); });
  add("min", [](float a, float b) { return Least(a, b); });
  add("max", [](float a, float b) { return -Least(-a, -b); });
  add("min.NaN", [](float a, float b) { return std::isunordered(a, b) ? NAN : Least(a, b); },
      {80, 70});
  add("max.NaN", [](float a, float b) { return std::isunordered(a, b) ? NAN : -Least(-a, -b); },
      {80, 70});
  add("copysign", [](U32 sign, U32 a) { return (sign & 1U << 31) | (a & ~0U >> 1); });
  add("cvt.rn.f16x2", [](float high, float low) { return Pack(low, high); }, {80, 70});
  add("cvt.rn.f16", [](float a) { return static_cast<Half>(a); });
  add("cvt.rni.s32", [](float a) { return ToInteger<int32_t>(std::nearbyint(a)); });
  add("cvt.rni.f32", [](float a) { return std::nearbyint(a); });
  add("cvt.rzi.f32", [](float a) { return std::trunc(a); });
  add("cvt.rmi.f32", [](float a) { return std::floor(a); });
  add("cvt.rpi.f32", [](float a) { return std::ceil(a); });
  add.For("f32.f16");
  add("cvt", [](Half a) -> float { return a; });
  add("add.rn|", [](Half a, float b) { return a + b; }, {100, 86});
  add("sub.rn|", [](Half a, float b) { return a - b; }, {100, 86});
  add("fma.rn", [](Half a, Half b, float c) { return __builtin_fmaf(a, b, c); }, {100, 86});
  add.For("f32x2");
  add.Twice("add.rn|", [](float a, float b) { return a + b; });
  add.Twice("sub.rn|", [](float a, float b) { return a - b; });
  add.Twice("mul.rn|", [](float a, float b) { return a * b; });
  add.Twice("fma.rn", [](float a, float b, float c) { return std::fma(a, b, c); });
}

}  // namespace

void AddArithmetic(Forms& forms) {
  Table add(forms);
  AddBits<U16>(add);
  AddBits<U32>(add);
  AddBits<U64>(add);
  AddInteger<U16, U32>(add);
  AddInteger<U32, U64>(add);
  AddInteger<U64, __uint128_t>(add);
  AddInteger<int16_t, int32_t>(add);
  AddInteger<int32_t, int64_t>(add);
  AddInteger<int64_t, __int128_t>(add);
  AddConversions<uint8_t, U16, U32, U64, int8_t, int16_t, int32_t, int64_t>(add);
  AddFloats(add);

  add.For("pred");
  add("mov", [](bool a) { return a; });
  add("not", [](bool a) { return !a; });
  add("and", [](bool a, bool b) { return a && b; });
  add("or", [](bool a, bool b) { return a || b; });
  add("xor", [](bool a, bool b) { return a != b; });

  add.For("b32");
  add("prmt", [](U32 a, U32 b, U32 selectors) { return Permute(a, b, selectors); });
  add("lop3", [](U32 a, U32 b, U32 c, U32 table) { return LookUpBits(a, b, c, table); });
  add("brev", [](U32 a) { return __builtin_bitreverse32(a); });
  add("shf.l.wrap", [](U32 a, U32 b, U32 n) -> U32 { return (U64{b} << 32 | a) << n % 32 >> 32; });
  add("shf.r.wrap", [](U32 a, U32 b, U32 n) -> U32 { return (U64{b} << 32 | a) >> n % 32; });
  add("shf.l.clamp",
      [](U32 a, U32 b, U32 n) -> U32 { return (U64{b} << 32 | a) << std::min(n, 32U) >> 32; });
  add("shf.r.clamp",
      [](U32 a, U32 b, U32 n) -> U32 { return (U64{b} << 32 | a) >> std::min(n, 32U); });

  add.For("");
  add("szext.clamp.u32", [](U32 a, U32 n) { return a & Ones<U32>(n); }, {70, 76});
  add("szext.clamp.s32", [](int32_t a, U32 n) { return ExtractBits(a, 0, std::min(n, 32U)); },
      {70, 76});
  add("dp4a.s32.s32", [](U32 a, U32 b, U32 c) { return Dot<int8_t, int8_t>(a, b, c); });
  add("dp4a.s32.u32", [](U32 a, U32 b, U32 c) { return Dot<int8_t, uint8_t>(a, b, c); });
  add("dp4a.u32.s32", [](U32 a, U32 b, U32 c) { return Dot<uint8_t, int8_t>(a, b, c); });
  add("dp4a.u32.u32", [](U32 a, U32 b, U32 c) { return Dot<uint8_t, uint8_t>(a, b, c); });
  // A global address is its own generic one.
  add("cvta.to|.global.u64", [](U64 a) { return a; });

  // The loader gives a mov with braces these names.
  constexpr auto kPack32 = [](U16 low, U16 high) { return U32{high} << 16 | low; };
  constexpr auto kPack64 = [](U32 low, U32 high) { return U64{high} << 32 | low; };
  Add(forms, "mov.b32.pack", {Lanewise<std::decay_t<decltype(kPack32)>>::Run<1>, "W,{h,h}"});
  Add(forms, "mov.b64.pack", {Lanewise<std::decay_t<decltype(kPack64)>>::Run<1>, "D,{w,w}"});
  Add(forms, "mov.b32.unpack", {Unpack<U32>, "{H,H},w"});
  Add(forms, "mov.b64.unpack", {Unpack<U64>, "{W,W},d"});
}

}  // namespace lathe::ptx
