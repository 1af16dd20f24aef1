#include "tests/ptx_interpreter/fixture.h"

namespace lathe::cuda {
namespace {

using Interpreter = StandInTest;
using testing::Each;
using testing::HasSubstr;

TEST_F(Interpreter, ComputesAsTheManualSays) {
  const std::string high = "mov.b64 {_, %r0}, %d0;", truth = "selp.b32 %r0, 1, 0, %p0;";
  const std::pair<std::string, uint32_t> cases[] = {
      {"add.s32 %r0, 0x7FFFFFFF, 1;", 0x80000000},
      {"add.s64 %d0, 4294967295, 1;" + high, 1},
      {"mul.hi.s32 %r0, -2, 3;", ~0U},
      {"mul.hi.u32 %r0, -2, 3;", 2},
      {"mul.hi.u64 %d0, -1, -1;" + high, ~0U},
      {"mad.wide.s32 %d0, -1, 4, 0;" + high, ~0U},
      {"mul.wide.u32 %d0, -1, 4;" + high, 3},
      {"mul.wide.s16 %r0, -300, 300;", -90000U},
      {"mul.lo.s16 %h0, 300, 300; cvt.u32.u16 %r0, %h0;", 90000 - 65536},
      {"div.s32 %r0, -7, 2;", -3U},
      {"div.s32 %r0, 0x80000000, -1;", 0x80000000},
      {"rem.u32 %r0, -1, 10;", 5},
      {"min.s32 %r0, -1, 1;", ~0U},
      {"min.u32 %r0, -1, 1;", 1},
      {"abs.s16 %h0, -5; cvt.u32.u16 %r0, %h0;", 5},
      {"shl.b32 %r0, 1, 32;", 0},
      {"shr.u32 %r0, -1, 40;", 0},
      {"shr.s32 %r0, -8, 40;", ~0U},
      {"shr.s16 %h0, 0x8000, 8; cvt.u32.u16 %r0, %h0;", 0xFF80},
      {"shf.l.wrap.b32 %r0, 0xAB000000, 0x12345678, 40;", 0x345678AB},
      {"shf.r.clamp.b32 %r0, 1, 2, 40;", 2},
      {"bfe.u32 %r0, 0xABCD, 4, 8;", 0xBC},
      {"bfe.s32 %r0, 0xABCD, 4, 8;", 0xFFFFFFBC},
      {"bfe.s32 %r0, 0x80000000, 28, 8;", -8U},
      {"bfe.s32 %r0, -1, 4, 0;", 0},
      {"bfi.b32 %r0, 0x123, 0xFFFFFFFF, 8, 8;", 0xFFFF23FF},
      {"szext.clamp.s32 %r0, 0x1C, 4;", -4U},
      {"prmt.b32 %r0, 0x33221100, 0x77665544, 0x7250U;", 0x77225500},
      {"prmt.b32 %r0, 0x7F80, 0, 0x9880U;", 0x00FFFF80},
      {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A;", 0x6A},
      {"popc.b64 %r0, -1;", 64},
      {"clz.b32 %r0, 1;", 31},
      {"dp4a.s32.s32 %r0, 0x80FF0201, 0x80030405, 100;", 100 + 5 + 8 - 3 + 16384},
      {"dp4a.u32.s32 %r0, 0xFF, 0xFF, 0;", -255U},
      {"mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1;", -128U},
      {"mov.b32 %r1, -1; cvt.s64.s32 %d0, %r1;" + high, ~0U},
      {"mov.b32 %r1, -1; cvt.u64.u32 %d0, %r1;" + high, 0},
      {"mov.b32 %r0, {1, 2};", 0x20001},
      {"{ .reg .b16 tmp; mov.b32 {tmp, %h0}, 0x20001; } cvt.u32.u16 %r0, %h0;", 2},
      {"setp.lt.s32 %p0, -1, 0;" + truth, 1},
      {"setp.lt.u32 %p0, -1, 0;" + truth, 0},
      {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000;" + truth, 0},
      {"setp.geu.f32 %p0, 0f7FC00000, 0f00000000;" + truth, 1},
      {"mov.pred %p1, -1; xor.pred %p0, %p1, 1;" + truth, 0},
      // (1 + 2^-12)^2 - 1 keeps its last term only if it is fused.
      {"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, 0fBF800000;", 0x3A000400},
      {"mul.rn.f32 %r1, 0f3F800800, 0f3F800800; add.rn.f32 %r0, %r1, 0fBF800000;", 0x3A000000},
      {"sub.rn.f32 %r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF},
      {"max.f32 %r0, 0f7FC00000, 0f3F800000;", 0x3F800000},
      {"max.NaN.f32 %r0, 0f7FC00000, 0f3F800000;", 0x7FFFFFFF},
      {"min.f32 %r0, 0f80000000, 0f00000000;", 0x80000000},
      {"copysign.f32 %r0, 0fBF800000, 0f40000000;", 0xC0000000},
      {"div.full.f32 %r0, 0f3F800000, 0f40000000;", 0x3F000000},
      {"sqrt.approx.f32 %r0, 0f40800000;", 0x40000000},
      {"cvt.rzi.s32.f32 %r0, 0fC0200000;", -2U},
      {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rni.s32.f32 %r0, 0f40200000;", 2},
      {"cvt.rn.f32.s16 %r0, 0xFFFF;", 0xBF800000},
      {"cvt.f32.f16 %r0, 1;", 0x33800000},
      {"cvt.rn.f16x2.f32 %r0, 0f3F801000, 0f3F803000;", 0x3C003C02},
      {"fma.rn.f16x2 %r0, 0x40003C00, 0x40004000, 0x3C003C00;", 0x45004200},
      {"fma.rn.f32.f16 %r0, 0x4000, 0x4000, 0f3F800000;", 0x40A00000},
      {"mov.b64 %d1, {0f3F800000, 0f40000000}; fma.rn.f32x2 %d0, %d1, %d1, %d1;" + high,
       0x40C00000},
  };
  for (const auto& [code, expected] : cases) EXPECT_EQ(Compute(code)[0], expected) << code;
}

TEST_F(Interpreter, LoadsAndStoresEveryWidth) {
  Write({0, 0, 0, 0, 0x8281, 2, 3, 0x80000004});
  EXPECT_EQ(Compute("ld.global.nc.s8 %r0, [%data+17];")[0], 0xFFFFFF82);
  EXPECT_EQ(Compute("add.s64 %d0, %data, 20; ld.global.b16 %r0, [%d0+-4];")[0], 0x8281U);
  EXPECT_EQ(Compute("ld.global.s32 %d0, [%data+28]; mov.b64 {_, %r0}, %d0;")[0], ~0U);
  EXPECT_EQ(Compute("ld.global.b32 %d0, [%data+28]; mov.b64 {_, %r0}, %d0;")[0], 0U);
  EXPECT_DONE(
      Try(R"(ld.global.nc.v2.b64 {%d0, %d1}, [%data+16]; st.shared.v2.b64 [tile], {%d1, %d0};
                     ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [tile];
                     st.global.v4.b32 [%data], {%r0, %r1, %r2, %r3}; st.global.b16 [%data+2], 7;)"));
  EXPECT_EQ(Read(4), (Words{0x70003, 0x80000004, 0x8281, 2}));
}

TEST_F(Interpreter, ReadsConstantTables) {
  variables_ = ".global .align 4 .b8 table[12] = {1, 2, 0, 0, 3};";
  const std::string look_up = "mad.wide.u32 %d0, %t, 4, table; ld.global.nc.b32 %r0, [%d0];";
  EXPECT_EQ(Compute(look_up, 3), (Words{0x201, 3, 0}));
  EXPECT_EQ(Try(look_up, 4), ptx::kIllegalAddress);
}

TEST_F(Interpreter, PoisonsWhatIsUndefined) {
  EXPECT_THAT(Read(kWords), Each(~0U));
  EXPECT_DONE(Try(R"(ld.shared.b32 %r0, [tile]; st.shared.b32 [tile], 1; not.b32 %r0, %r0;
                     mad.wide.u32 %d0, %ctaid.x, 4, %data; st.global.b32 [%d0], %r0;)",
                  1, 2));
  EXPECT_EQ(Read(3), (Words{0, 0, ~0U}));
}

TEST_F(Interpreter, JoinsLanesAfterLoopsOfDifferentLengths) {
  // The odd lanes' block lies after the barrier, where LLVM may put it.
  const Words sums = Compute(R"(
      mov.b32 %r1, 0; mov.b32 %r2, 0;
    loop:
      add.s32 %r3, %r1, %r2; mov.b32 %r1, %r3; add.s32 %r2, %r2, 1;
      setp.le.s32 %p0, %r2, %t; @%p0 bra loop;
      and.b32 %r4, %t, 1; setp.eq.b32 %p1, %r4, 0; @!%p1 bra odd;
    join:
      st.shared.b32 [%slot], %r1; bar.sync 0;
      mad.lo.s32 %r5, %t, -4, tile; ld.shared.b32 %r0, [%r5+276]; bra.uni end;
    odd:
      neg.s32 %r1, %r1; bra.uni join;
    end:)",
                             70);
  for (int t = 0; t < 70; ++t)
    EXPECT_EQ(static_cast<int>(sums[69 - t]), (t % 2 ? -t : t) * (t + 1) / 2);
}

TEST_F(Interpreter, GuardedWritesKeepTheOtherLanes) {
  EXPECT_EQ(Compute(R"(setp.eq.b32 %p0, %t, 1; mov.b32 %r0, 5; @%p0 mov.b32 %r0, 6;
                       setp.eq.b32 %p1, %t, 2; @%p1 ret;)",
                    3),
            (Words{5, 6, ~0U}));
}

TEST_F(Interpreter, CopiesArriveAtTheirWait) {
  Write({0, 0, 0, 0, 11, 0, 0, 0, 22, 0, 0, 0});
  const std::string start = R"(st.shared.b32 [tile+16], 1;
      cp.async.cg.shared.global [tile], [%data+16], 16; cp.async.commit_group;
      cp.async.cg.shared.global [tile+16], [%data+32], 16; cp.async.commit_group;)";
  const std::string first = "ld.shared.b32 %r0, [tile];", second = "ld.shared.b32 %r0, [tile+16];";
  EXPECT_EQ(Compute(start + "bar.sync 0;" + first)[0], ~0U);
  EXPECT_EQ(Compute(start + "cp.async.wait_group 1;" + first)[0], 11U);
  EXPECT_EQ(Compute(start + "cp.async.wait_group 1;" + second)[0], ~0U);
  EXPECT_EQ(Compute(start + "cp.async.wait_all;" + second)[0], 22U);
}

TEST_F(Interpreter, MatrixProductsSumInAnotherOrderThanALoop) {
  // Added in turn to 2^24, each of the eight ones would be rounded away.
  EXPECT_THAT(Compute(R"(mov.b32 %r4, 0x3C003C00; mov.b32 %r5, 0f4B800000;
      mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
          {%r0, %r1, %r2, %r3}, {%r4, %r4}, {%r4}, {%r5, %r5, %r5, %r5};)",
                      32),
              Each(0x4B800004U));
}

TEST_F(Interpreter, StopsAtFaults) {
  const std::string ldmatrix = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];";
  const std::tuple<std::string, Result, std::string> cases[] = {
      {"ld.global.b32 %r0, [%mine+772];", ptx::kIllegalAddress,
       "global access out of bounds: 4 bytes at 0x"},
      {"st.global.b32 [%mine+-4], 0;", ptx::kIllegalAddress,
       "(kernel k, line 10, workgroup 1, thread 0)"},
      {"ld.global.b32 %r0, [0];", ptx::kIllegalAddress, "global access out of bounds"},
      {"ld.global.v2.b32 {%r0, %r1}, [%mine];", ptx::kMisalignedAddress, "misaligned global"},
      {"ld.shared.b32 %r0, [%slot+772];", ptx::kIllegalAddress, "thread 63"},
      {"st.shared.b32 [%slot+-4], 0;", ptx::kIllegalAddress, "shared access out of bounds"},
      {"st.shared.b64 [%slot], 0;", ptx::kMisalignedAddress, "misaligned shared"},
      {"cp.async.cg.shared.global [tile], [%data+8], 16;", ptx::kMisalignedAddress, "global"},
      {"setp.eq.b32 %p0, %t, 5; @%p0 bra end; bar.sync 0; end:", ptx::kIllegalInstruction,
       "divergent barrier"},
      {"setp.lt.u32 %p0, %t, 32; @%p0 ret; bar.sync 0;", ptx::kIllegalInstruction,
       "divergent barrier"},
      {"setp.lt.u32 %p0, %t, 32; @%p0 bra other; bar.sync 0; ret; other: bar.sync 0;",
       ptx::kIllegalInstruction, "divergent barrier"},
      {"setp.lt.u32 %p0, %t, 9; @%p0 bar.sync 0;", ptx::kIllegalInstruction, "divergent barrier"},
      {"setp.eq.b32 %p0, %t, 5; @%p0 ret;" + ldmatrix, ptx::kIllegalInstruction, "divergent warp"},
      {"mov.b32 %r4, 0x44445444; mma.sp.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32 "
       "{%r0, %r1, %r2, %r3}, {%t, %t, %t, %t}, {%t, %t, %t, %t}, {%t, %t, %t, %t}, %r4, 0;",
       ptx::kIllegalInstruction, "invalid metadata"},
      {"st.shared.b32 [%slot], 0; ld.shared.b32 %r0, [tile];", ptx::kLaunchFailed,
       "read after another thread's write"},
      {"st.shared.b32 [%slot], 0;" + ldmatrix, ptx::kLaunchFailed,
       "read after another thread's write"},
      {"ld.shared.b32 %r0, [tile]; st.shared.b32 [%slot], 0;", ptx::kLaunchFailed,
       "write after another thread's read"},
      {"st.shared.b32 [tile], %t;", ptx::kLaunchFailed, "write after another thread's write"},
      {"st.global.b32 [%mine], 0; ld.global.nc.b32 %r0, [%mine];", ptx::kLaunchFailed,
       "load of what this launch stores"},
      {"ld.global.b32 %r0, [%mine]; st.global.b32 [%mine], 0;", ptx::kLaunchFailed,
       "load of what this launch stores"},
      {"mov.u32 %r0, %ctaid.x; st.global.b32 [%mine], %r0;", ptx::kLaunchFailed,
       "store over another workgroup's"},
      {"again: bra.uni again;", ptx::kLaunchTimeout, "endless loop"},
      {"trap;", ptx::kLaunchFailed, "trap"},
  };
  for (const auto& [code, result, message] : cases) {
    Open({});
    EXPECT_EQ(Try(code, 64, 2), result) << code;
    EXPECT_THAT(message_, HasSubstr(message)) << code;
  }
}

TEST_F(Interpreter, LetsThreadsStoreTheSameValue) {
  EXPECT_THAT(Compute("st.shared.b32 [tile], 7; ld.shared.b32 %r0, [tile];", 64), Each(7U));
}

TEST_F(Interpreter, TuringChecksTheAddressesThatLdmatrixIgnores) {
  const std::string code =
      "mul.lo.s32 %r1, %t, 64; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r2}, [%r1];";
  EXPECT_DONE(Try(code, 32));
  header_ = ".version 6.5\n.target sm_75";
  EXPECT_EQ(Try(code, 32), ptx::kIllegalAddress);
}

TEST_F(Interpreter, RefusesWhatItDoesNotKnow) {
  header_ = ".version 6.5\n.target sm_75";
  const std::pair<std::string, std::string> cases[] = {
      {"sin.approx.f32 %r0, %r1;", "line 10: unknown instruction 'sin.approx.f32'"},
      {"add.sat.s32 %r0, %r1, %r2;", "unknown instruction"},
      {"add.s32 %r0, %r1;", "expected ',' but found ';'"},
      {"add.s32 %r0, %r1, %d0;", "%d0 has 64 bits, not 32"},
      {"mov.b32 %r16, 0;", "expected a declared register but found '%r16'"},
      {"{ .reg .b32 inner; } mov.b32 inner, 0;", "a declared register"},
      {"ld.global.b32 %r0, [tile];", "tile is in another state space"},
      {"bra nowhere;", "unknown label nowhere"},
      {"bar.sync 1;", "expected '0'"},
      {"cp.async.wait_all;", "cp.async.wait_all needs .target sm_80"},
      {"szext.clamp.s32 %r0, 1, 1;", "needs .version 7.6"},
      {".shared .b8 big[49152]; mov.b32 %r0, big;", "too much shared data"},
  };
  for (const auto& [code, message] : cases) {
    EXPECT_EQ(Load(Wrap(code)), Result::kInvalidPtx) << code;
    EXPECT_THAT(message_, HasSubstr(message));
  }
  const std::string whole = Wrap(".pragma \"nounroll\";");
  for (size_t size = whole.find(".entry") + 1; size < whole.size(); ++size) {
    EXPECT_EQ(Load(whole.substr(0, size)), Result::kInvalidPtx) << size;
  }
}

}  // namespace
}  // namespace lathe::cuda
