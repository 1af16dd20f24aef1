// Every op of ir/simt/simt.td, through a back end's emitter and driver, against host arithmetic.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/status.h"
#include "tests/devices/conformance.h"

namespace lathe {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

uint32_t Bits(float value) { return std::bit_cast<uint32_t>(value); }
float Float(uint32_t bits) { return std::bit_cast<float>(bits); }
uint32_t ToHalf(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }
float FromHalf(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

// One thread's operands: three words, which the kernel also has as floats.
struct Operands {
  Operands(uint32_t a, uint32_t b, uint32_t c)
      : a(a), b(b), c(c), i(a), j(b), x(Float(a)), y(Float(b)), z(Float(c)) {}
  uint32_t a, b, c;
  int32_t i, j;
  float x, y, z;
};

// `text` is an op on %a, %b, %c, or on %x, %y, %z. Its result is an i32, or an f32 if so marked.
struct Case {
  std::string text;
  std::function<bool(const Operands&, uint32_t result)> accepts;
  bool is_float = false;
};

Case Integer(std::string text, uint32_t (*expected)(const Operands&)) {
  return {std::move(text), [=](const Operands& o, uint32_t got) { return got == expected(o); }};
}

// Any NaN is as good as another, and a denormal may be flushed.
bool Near(uint32_t got, float expected, int ulps = 0) {
  if (std::isnan(expected)) return std::isnan(Float(got));
  if (std::fpclassify(expected) == FP_SUBNORMAL && Float(got) == 0) return true;
  return std::abs(int64_t{got} - Bits(expected)) <= (std::isnormal(expected) ? ulps : 0);
}

Case Real(std::string text, float (*expected)(const Operands&), int ulps = 0) {
  return {std::move(text),
          [=](const Operands& o, uint32_t got) { return Near(got, expected(o), ulps); }, true};
}

#define INTEGER(text, ...) Integer(text, [](const Operands& o) -> uint32_t { return __VA_ARGS__; })
#define REAL(text, value, ...) \
  Real(text, [](const Operands& o) -> float { return value; } __VA_OPT__(, ) __VA_ARGS__)

class SimtTest : public Conformance {
 protected:
  // Runs a kernel from %in to %out, which has `count` words and nothing written behind them.
  Words Apply(const KernelText& kernel, int64_t groups, const Words& in, size_t count,
              uint32_t rows = 0) {
    const DeviceAddress out = Put(Words(count + 4, kUntouched));
    Execute({{Load(kernel), groups, {rows, 0, 0, out, Put(in)}}});
    EXPECT_TRUE(Same(Get(out + 4 * count, 4), Words(4, kUntouched)));
    return Get(out, count);
  }

  // Tries each case on every pair of the values, in one kernel that starts with `setup`.
  void Check(const std::string& setup, const std::vector<Case>& cases, const Words& values) {
    Words in;
    for (const uint32_t a : values) {
      for (const uint32_t b : values) {
        in.insert(in.end(), {a, b, values[(in.size() / 4 * 7 / 5) % values.size()], 0});
      }
    }
    while (in.size() % (4 * 32) != 0) in.insert(in.end(), 4, values[0]);
    std::string body = Cat(R"(
      %from = simt.advance %in, %id by 16
      %a, %b, %c, %unused = simt.load %from : i32, i32, i32, i32
      %x = arith.bitcast %a : i32 to f32
      %y = arith.bitcast %b : i32 to f32
      %z = arith.bitcast %c : i32 to f32
      %mine = simt.advance %out, %id by )",
                           4 * cases.size(), setup, "\n");
    for (size_t n = 0; n < cases.size(); ++n) {
      body += cases[n].is_float ? Cat("%f", n, " = ", cases[n].text, "\n%r", n,
                                      " = arith.bitcast %f", n, " : f32 to i32\n")
                                : Cat("%r", n, " = ", cases[n].text, "\n");
      body += Cat("%to", n, " = simt.advance %mine, %c", n, " by 4\nsimt.store %to", n, ", %r", n,
                  "\n");
    }
    const size_t threads = in.size() / 4;
    const Words out =
        Apply({.name = "ops", .body = body}, threads / 32, in, threads * cases.size());
    for (size_t n = 0; n < cases.size(); ++n) {
      for (size_t t = 0; t < threads; ++t) {
        const Operands o(in[4 * t], in[4 * t + 1], in[4 * t + 2]);
        const uint32_t got = out[t * cases.size() + n];
        if (cases[n].accepts(o, got)) continue;
        ADD_FAILURE() << Cat(cases[n].text, " gave ", std::hex, got, " for ", o.a, ", ", o.b, ", ",
                             o.c);
        break;
      }
    }
  }
};

uint32_t Dot(const Operands& o) {
  uint32_t sum = o.c;
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(o.a >> shift) * int8_t(o.b >> shift);
  return sum;
}

TEST_P(SimtTest, IntegerArithmetic) {
  const std::string setup = R"(
    %shift = arith.andi %b, %c31 : i32
    %odd = arith.ori %b, %c1 : i32
    %slot = arith.andi %a, %c3 : i32
    %true = arith.constant true
    %eq = arith.cmpi eq, %a, %b : i32
    %lt = arith.cmpi slt, %a, %b : i32
    %le = arith.cmpi sle, %a, %b : i32
    %negative = arith.cmpi slt, %c, %c0 : i32
    %both = arith.andi %lt, %negative : i1
    %either = arith.ori %lt, %negative : i1
    %one = arith.xori %lt, %negative : i1
    %not = arith.xori %lt, %true : i1
    %picked = arith.select %negative, %eq, %lt : i1)";
  Check(
      setup,
      {INTEGER("arith.addi %a, %b : i32", o.a + o.b), INTEGER("arith.subi %a, %b : i32", o.a - o.b),
       INTEGER("arith.muli %a, %b : i32", o.a * o.b),
       INTEGER("arith.divui %a, %odd : i32", o.a / (o.b | 1)),
       INTEGER("arith.remui %a, %odd : i32", o.a % (o.b | 1)),
       INTEGER("arith.divui %a, %c7 : i32", o.a / 7),
       INTEGER("arith.remui %a, %c24 : i32", o.a % 24),
       INTEGER("arith.shli %a, %shift : i32", o.a << (o.b & 31)),
       INTEGER("arith.shrui %a, %shift : i32", o.a >> (o.b & 31)),
       INTEGER("arith.shrsi %a, %shift : i32", o.i >> (o.b & 31)),
       INTEGER("arith.minsi %a, %b : i32", std::min(o.i, o.j)),
       INTEGER("arith.maxsi %a, %b : i32", std::max(o.i, o.j)),
       INTEGER("arith.andi %a, %b : i32", o.a & o.b), INTEGER("arith.ori %a, %b : i32", o.a | o.b),
       INTEGER("arith.xori %a, %c-2147483648 : i32", o.a ^ 0x8000'0000),
       INTEGER("arith.select %eq, %c1, %c0 : i32", o.a == o.b),
       INTEGER("arith.select %lt, %c, %b : i32", o.i < o.j ? o.c : o.b),
       INTEGER("arith.select %le, %c1, %c0 : i32", o.i <= o.j),
       INTEGER("arith.select %both, %c1, %c0 : i32", o.i < o.j && o.c >> 31),
       INTEGER("arith.select %either, %c1, %c0 : i32", o.i < o.j || o.c >> 31),
       INTEGER("arith.select %one, %c1, %c0 : i32", (o.i < o.j) != o.c >> 31),
       INTEGER("arith.select %not, %c1, %c0 : i32", o.i >= o.j),
       INTEGER("arith.select %picked, %c1, %c0 : i32", o.c >> 31 ? o.a == o.b : o.i < o.j),
       INTEGER("simt.dot %a, %b, %c", Dot(o)), REAL("arith.sitofp %a : i32 to f32", o.i),
       // As floats, these would be a subnormal and a signalling NaN.
       INTEGER("simt.lookup [1, -127, 0, 2139095041] at %slot",
               (std::array{1, -127, 0, 2139095041}[o.a & 3])),
       INTEGER("simt.lookup [4, 3, 2, 1, 0] at %slot", 4 - (o.a & 3))},
      {0, 1, 2, 31, 100, 0x0100'0001, 0x7fff'ffff, 0x8000'0000, 0xffff'ffff, 0xffff'fff9,
       0x8080'8080, 0x7f7f'7f7f, 0x80ff'017f, 0x1234'5678, 0xfedc'ba98, 0x0000'ffff});
}

// Each step is rounded, whatever the host's compiler would like to contract.
float Unfused(float x, float y, float z) {
  const volatile float product = x * y;
  return product + z;
}

TEST_P(SimtTest, FloatArithmetic) {
  const std::string setup = R"(
    %zero = arith.constant 0.0 : f32
    %one = arith.constant 1.0 : f32
    %large = arith.constant 12582912.0 : f32
    %lowest = arith.constant 0xFF800000 : f32
    %eq = arith.cmpf oeq, %x, %y : f32
    %lt = arith.cmpf olt, %x, %y : f32
    %le = arith.cmpf ole, %x, %y : f32
    %number = arith.cmpf oeq, %x, %x : f32
    %product = arith.mulf %x, %y : f32
    %square = arith.mulf %x, %x : f32
    %negated = arith.subf %zero, %one : f32
    %shifted = arith.addf %x, %large : f32
    %fits = arith.cmpf olt, %square, %large : f32
    %small = arith.select %fits, %x, %one : f32)";
  const Case fma = {"simt.fma %x, %y, %z",
                    [](const Operands& o, uint32_t got) {
                      return Near(got, std::fma(o.x, o.y, o.z)) ||
                             Near(got, Unfused(o.x, o.y, o.z));
                    },
                    true};
  Words values;
  for (const float value : {0.0f, -0.0f, 1.0f, -1.0f, 0.1f, 2.5f, -3.75f, 1 + 0x1p-12f, 1 / 3.0f,
                            1000.5f, 0x1p-40f, -3e30f, 3e30f, kInfinity, -kInfinity, kNan}) {
    values.push_back(Bits(value));
  }
  Check(setup,
        {REAL("arith.addf %x, %y : f32", o.x + o.y), REAL("arith.subf %x, %y : f32", o.x - o.y),
         REAL("arith.mulf %x, %z : f32", o.x * o.z), REAL("arith.divf %x, %y : f32", o.x / o.y, 3),
         REAL("simt.sqrt %x", std::sqrt(o.x), 3), fma,
         // What fast maths would simplify.
         REAL("arith.addf %product, %negated : f32", Unfused(o.x, o.y, -1)),
         REAL("arith.subf %shifted, %large : f32", Unfused(o.x, 1, 0x1.8p23f) - 0x1.8p23f),
         REAL("arith.subf %x, %x : f32", std::isfinite(o.x) ? 0 : kNan),
         REAL("arith.mulf %square, %zero : f32", std::isfinite(o.x * o.x) ? 0 : kNan),
         REAL("arith.select %lt, %z, %lowest : f32", o.x < o.y ? o.z : -kInfinity),
         INTEGER("arith.select %eq, %c1, %c0 : i32", o.x == o.y),
         INTEGER("arith.select %le, %c1, %c0 : i32", o.x <= o.y),
         INTEGER("arith.select %number, %c1, %c0 : i32", !std::isnan(o.x)),
         INTEGER("arith.fptosi %small : f32 to i32", o.x * o.x < 0x1.8p23f ? int32_t(o.x) : 1)},
        values);
}

TEST_P(SimtTest, UnpacksHalves) {
  Check("", {REAL("simt.unpack_half %a", FromHalf(o.a))},
        {0, 0x8000, 1, 0x8001, 0x03ff, 0x0400, 0x3c00, 0xffff'3555, 0x1234'c000, 0x7bff, 0x7c00,
         0xfc00, 0x7e00, 0x7c01});
}

TEST_P(SimtTest, PacksHalvesToTheNearestEven) {
  const auto accepts = [](const Operands& o, uint32_t got) {
    const auto rounds = [](float value, uint16_t half) {
      return std::isnan(value) ? std::isnan(FromHalf(half)) : half == ToHalf(value);
    };
    return rounds(o.x, got) && rounds(o.y, got >> 16);
  };
  Words values;
  for (const float value :
       {0.0f, -0.0f, 1.0f, 0.1f, -0.3f, 1 + 0x1p-11f, 1 + 0x3p-11f, 1 + 0x1.01p-11f, 2 - 0x1p-12f,
        65504.0f, -65504.0f, 0x1p-14f, 0x1p-24f, -0x1.7p-20f, 0x1p-26f, kNan}) {
    values.push_back(Bits(value));
  }
  Check("", {{"simt.pack_halves %x, %y", accepts}}, values);
}

TEST_P(SimtTest, LoadsAndStoresOfEveryWidth) {
  // Each thread reverses eight words, and the threads run backwards from the input's end. The far
  // steps cancel only if they are made in 64 bits.
  const KernelText kernel{.name = "widths", .threads = 96, .body = R"(
    %end = simt.advance %in, %rows by 32
    %back = arith.subi %c-1, %id : i32
    %far = simt.advance %end, %c1073741824 by 24
    %less = simt.advance %far, %c-1073741824 by 23
    %near = simt.advance %less, %rows by -1
    %home = simt.advance %near, %c-1073741824 by 1
    %again = simt.advance %home, %rows by 1
    %p0 = simt.advance %again, %back by 32
    %p4 = simt.advance %p0, %c1 by 16
    %p6 = simt.advance %p4, %c2 by 4
    %p7 = simt.advance %p6, %c-1 by -4
    %w0, %w1, %w2, %w3 = simt.load %p0 : i32, i32, i32, i32
    %w4, %w5 = simt.load %p4 : i32, i32
    %w6 = simt.load %p6 : i32
    %w7 = simt.load %p7 : i32
    %q0 = simt.advance %out, %id by 32
    %q4 = simt.advance %q0, %c4 by 4
    %q5 = simt.advance %q0, %c5 by 4
    %q6 = simt.advance %q0, %c6 by 4
    simt.store %q0, %w7, %w6, %w5, %w4
    simt.store %q4, %w3
    simt.store %q5, %w2
    simt.store %q6, %w1, %w0)"};
  const Words in = Pattern(3 * 96 * 8);
  EXPECT_TRUE(Same(Apply(kernel, 3, in, in.size(), 3 * 96), Words(in.rbegin(), in.rend())));
}

TEST_P(SimtTest, NeighboursStoreHalvesOfOneWord) {
  // Thread t moves half t to half t + 1, so pairs straddle subgroups and workgroups.
  const KernelText kernel{.name = "halves", .threads = 64, .body = R"(
    %from = simt.advance %in, %id by 2
    %half = simt.load_half %from
    %noisy = arith.ori %half, %c-65536 : i32
    %next = arith.addi %id, %c1 : i32
    %to = simt.advance %out, %next by 2
    simt.store_half %to, %noisy
    %index = arith.addi %id, %c65 : i32
    %word = simt.advance %out, %index by 4
    simt.store %word, %half)"};
  const Words in = Pattern(64);
  Words expected(65, kUntouched);
  std::memcpy(reinterpret_cast<char*>(expected.data()) + 2, in.data(), 4 * in.size());
  for (const uint32_t word : in) expected.insert(expected.end(), {word & 0xffff, word >> 16});
  EXPECT_TRUE(Same(Apply(kernel, 2, in, expected.size()), expected));
}

TEST_P(SimtTest, LoopsCarryValuesAndBranchesGuardLoads) {
  // Threads loop for different counts, some not at all. %pages is null, and must never be read.
  const KernelText kernel{.name = "loops", .threads = 64, .body = R"(
    %zero = arith.constant 0.0 : f32
    %bound = arith.subi %thread, %c9 : i32
    %p, %q, %total = scf.for %i = %c-5 to %bound step %c3
        iter_args(%u = %c1, %v = %id, %sum = %zero) -> (i32, i32, f32) : i32 {
      %inner = scf.for %j = %c0 to %i step %c7 iter_args(%w = %u) -> (i32) : i32 {
        %from = simt.advance %in, %j by 4
        %word = simt.load %from : i32
        %mixed = arith.addi %w, %word : i32
        scf.yield %mixed : i32
      }
      %real = arith.sitofp %i : i32 to f32
      %more = arith.addf %sum, %real : f32
      scf.yield %v, %inner, %more : i32, i32, f32
    }
    %s, %t = scf.for %i = %c0 to %thread step %c1 iter_args(%u = %p, %v = %q) -> (i32, i32) : i32 {
      scf.yield %v, %u : i32, i32
    }
    %never = scf.for %i = %c0 to %rows step %c1 iter_args(%u = %c42) -> (i32) : i32 {
      %word = simt.load %pages : i32
      %mixed = arith.addi %u, %word : i32
      scf.yield %mixed : i32
    }
    %to = simt.advance %out, %id by 16
    %bits = arith.bitcast %total : f32 to i32
    %third = arith.remui %thread, %c3 : i32
    %chosen = arith.cmpi eq, %third, %c0 : i32
    scf.if %chosen {
      simt.store %to, %s, %t, %bits, %never
    } else {
      %false = arith.cmpi slt, %thread, %rows : i32
      scf.if %false {
        %word = simt.load %pages : i32
        simt.store %to, %word
      } else {
        simt.store %to, %never, %bits, %t, %s
      }
    })"};
  const Words in = Pattern(64);
  Words expected;
  for (int id = 0; id < 128; ++id) {
    const int thread = id % 64;
    uint32_t u = 1, v = id;
    float sum = 0;
    for (int i = -5; i < thread - 9; i += 3) {
      for (int j = 0; j < i; j += 7) u += in[j];
      std::swap(u, v);
      sum += i;
    }
    if (thread % 2 == 1) std::swap(u, v);
    expected.insert(expected.end(), {u, v, Bits(sum), 42});
    if (thread % 3 != 0) std::reverse(expected.end() - 4, expected.end());
  }
  EXPECT_TRUE(Same(Apply(kernel, 2, in, expected.size()), expected));
}

TEST_P(SimtTest, TheLargestWorkgroupSharesAllItsMemory) {
  // In each round, a thread takes over the four words of the thread 37 further on.
  const KernelText kernel{
      .name = "shared", .threads = kMaxGroupThreads, .shared_bytes = kMaxSharedBytes, .body = R"(
    %from = simt.advance %in, %id by 16
    %w:4 = simt.load %from : i32, i32, i32, i32
    %spread = arith.muli %thread, %c128 : i32
    %mine = arith.addi %spread, %c112 : i32
    %ahead = arith.addi %mine, %c4736 : i32
    %theirs = arith.remui %ahead, %c32768 : i32
    %mine8 = arith.addi %mine, %c8 : i32
    %mine12 = arith.addi %mine, %c12 : i32
    %theirs4 = arith.addi %theirs, %c4 : i32
    %theirs8 = arith.addi %theirs, %c8 : i32
    %r:4 = scf.for %i = %c0 to %rows step %c1
        iter_args(%a = %w#0, %b = %w#1, %d = %w#2, %e = %w#3) -> (i32, i32, i32, i32) : i32 {
      simt.shared_store %mine, %a, %b, %d, %e
      simt.barrier
      %s0 = simt.shared_load %theirs : i32
      %s1 = simt.shared_load %theirs4 : i32
      %s2, %s3 = simt.shared_load %theirs8 : i32, i32
      simt.barrier
      simt.shared_store %mine, %s0, %s1
      simt.shared_store %mine8, %s2
      simt.shared_store %mine12, %s3
      simt.barrier
      %t:4 = simt.shared_load %theirs : i32, i32, i32, i32
      simt.barrier
      scf.yield %t#0, %t#1, %t#2, %t#3 : i32, i32, i32, i32
    }
    %to = simt.advance %out, %id by 16
    simt.store %to, %r#0, %r#1, %r#2, %r#3)"};
  constexpr int kRounds = 3, kWords = 4 * kMaxGroupThreads;
  const Words in = Pattern(2 * kWords);
  Words expected = in;
  for (auto group = expected.begin(); group != expected.end(); group += kWords) {
    std::rotate(group, group + 4 * 37 * 2 * kRounds, group + kWords);
  }
  EXPECT_TRUE(Same(Apply(kernel, 2, in, in.size(), kRounds), expected));
}

// An image of shared memory is copied in, and out again. Between the two, where there is a matrix
// unit, each subgroup multiplies its rows of A by B, and by a second B that lies transposed.
TEST_P(SimtTest, AsynchronousCopiesAndTiles) {
  const auto [m, n, k, subgroup] = Must(GpuTarget::Parse(Target())).matrix;
  constexpr int kSteps = 2, kStride = 80, kRows = 128, kDepth = 32;
  constexpr int kA = 16, kB = kA + kRows * kStride, kTransposed = kB + kDepth * kStride;
  constexpr int kC = kTransposed + 16 * kStride, kCStride = 144, kBytes = kC + kRows * kCStride;
  const int threads = std::max(32, 2 * subgroup);

  // Integers whose sums f32 holds exactly in any order, and f16 does not.
  Words in = Pattern(kBytes / 4);
  for (uint32_t& word : in) word = ToHalf(int8_t(word >> 24)) | ToHalf(int8_t(word >> 16)) << 16;
  const auto at = [&](int byte) { return FromHalf(in[byte / 4] >> (byte % 4 * 8)); };
  Words expected = in;
  std::string tiles;
  if (subgroup > 0) {
    for (int row = 0; row < threads / subgroup * m; ++row) {
      for (int column = 0; column < n; ++column) {
        float plain = 0, transposed = 0;
        for (int i = 0; i < kSteps * k; ++i) {
          const float a = at(kA + row * kStride + 2 * i);
          plain += a * at(kB + i * kStride + 2 * column);
          transposed += a * at(kTransposed + column * kStride + 2 * i);
        }
        expected[(kC + row * kCStride) / 4 + column] = Bits(plain);
        expected[(kC + row * kCStride) / 4 + n + column] = Bits(transposed);
      }
    }
    const auto offset = [](const char* name, int base, const char* index, int stride) {
      return Cat(name, "_part = arith.muli ", index, ", %c", stride, " : i32\n", name,
                 " = arith.addi ", name, "_part, %c", base, " : i32\n");
    };
    const std::string stride = Cat(" {stride = ", kStride, " : i32");
    tiles = Cat("%subgroup = simt.subgroup_id\n%zero = simt.tile_zero\n",
                offset("%a_rows", kA, "%subgroup", m * kStride), R"(
      %sums:2 = scf.for %i = %c0 to %rows step %c1
          iter_args(%s = %zero, %t = %zero) -> (!simt.tile_c, !simt.tile_c) : i32 {
      )",
                offset("%a_step", 0, "%i", 2 * k), offset("%b_at", kB, "%i", k * kStride),
                offset("%bt_at", kTransposed, "%i", 2 * k),
                "%a_at = arith.addi %a_rows, %a_step : i32\n",  //
                "%a = simt.tile_load %a_at", stride, "} : !simt.tile_a\n",
                "%b = simt.tile_load %b_at", stride, "} : !simt.tile_b\n",
                "%bt = simt.tile_load %bt_at", stride, ", transposed} : !simt.tile_b", R"(
        %s1 = simt.tile_multiply %a, %b, %s
        %t1 = simt.tile_multiply %a, %bt, %t
        scf.yield %s1, %t1 : !simt.tile_c, !simt.tile_c
      }
      )",
                offset("%left", kC, "%subgroup", m * kCStride),
                offset("%right", kC + 4 * n, "%subgroup", m * kCStride),
                "simt.tile_store %left, %sums#0 {stride = ", kCStride, " : i32}\n",
                "simt.tile_store %right, %sums#1 {stride = ", kCStride, " : i32}\nsimt.barrier\n");
  }
  const std::string each = Cat("scf.for %at = %start to %c", kBytes, " step %c", 16 * threads);
  const std::string body = Cat("%start = arith.muli %thread, %c16 : i32\n", each, R"( : i32 {
      %from = simt.advance %in, %at by 1
      simt.copy_async %at, %from
    }
    simt.wait_copies
    simt.barrier
    )",
                               tiles, each, R"( : i32 {
      %w:4 = simt.shared_load %at : i32, i32, i32, i32
      %to = simt.advance %out, %at by 1
      simt.store %to, %w#0, %w#1, %w#2, %w#3
    })");
  const KernelText kernel{
      .name = "tiles", .threads = threads, .shared_bytes = kBytes, .body = body};
  EXPECT_TRUE(Same(Apply(kernel, 1, in, in.size(), kSteps), expected));
}

INSTANTIATE_TEST_SUITE_P(All, SimtTest, testing::ValuesIn(Conformance::Variants()),
                         Conformance::NameOf);

}  // namespace
}  // namespace lathe
