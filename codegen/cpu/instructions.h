// The special instructions that schedules use. Each has a portable definition with the same result,
// which is emitted where the instruction is absent, so any target's schedules run on any CPU.
#pragma once

#include "codegen/builder.h"

namespace lathe::cpu {

using namespace emit;  // NOLINT(google-build-using-namespace): schedules are written in it.

// vpdpbusd: each I32 gains the dot product of four unsigned and four signed bytes.
Val DotBytes(Val sums, Val unsigned_bytes, Val signed_bytes);
// sdot: likewise, of signed bytes on both sides.
Val DotSignedBytes(Val sums, Val a, Val b);
// words[index], as I32, in every lane. Arm multiplies by one lane of a register, so there this
// reads all of the four words around it, and one load serves four instructions.
Val BroadcastWord(Val words, int index, int lanes);
// vpmaddubsw: I16 dot products of two unsigned and two signed bytes. They must not overflow.
Val DotBytePairs(Val unsigned_bytes, Val signed_bytes);
// vpmaddwd: I32 dot products of two I16.
Val DotWordPairs(Val a, Val b);
// vpsignb: the bytes, times the sign of the others.
Val ApplySign(Val bytes, Val signs);
// vdpbf16ps: each F32 gains the dot product of the two bf16 in an I32, the upper pair first.
// The instruction also flushes values below 1e-38 to zero.
Val DotBfloatPairs(Val sums, Val a, Val b);

}  // namespace lathe::cpu
