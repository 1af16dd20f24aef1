// Instructions that touch memory.
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tests/ptx_interpreter/access.h"
#include "tests/ptx_interpreter/forms.h"

namespace lathe::ptx {
namespace {

template <class F>
[[gnu::always_inline]] inline void ForEachLane(const Warp& warp, F f) {
  for (uint32_t left = warp.active; left; left &= left - 1) f(std::countr_zero(left));
}

template <char kSpace, class T, int kCount>
void LoadValues(const Instruction& in, Warp& warp) {
  Space<kSpace, sizeof(T) * kCount> space(in, warp, kCount, in.offsets[0]);
  Row* to[kCount];
  for (int i = 0; i < kCount; ++i) to[i] = warp.rows + in.rows[i];
  ForEachLane(warp, [&](int lane) {
    T values[kCount];
    std::memcpy(values, space.Read(lane), sizeof values);
    for (int i = 0; i < kCount; ++i) Put(to[i], lane, values[i]);
  });
}

template <class T>
void LoadParameter(const Instruction& in, Warp& warp) {
  const std::span<const uint8_t> parameters = warp.group->parameters;
  const size_t offset = warp.rows[in.rows[1]][0] + in.offsets[0];
  if (offset + sizeof(T) > parameters.size())
    warp.Fail(in, 0, kIllegalAddress, "no such parameter");
  T value;
  std::memcpy(&value, &parameters[offset], sizeof value);
  Row result[kRowsOf<T>];
  for (int lane = 0; lane < kLanes; ++lane) Put(result, lane, value);
  for (int i = 0; i < kRowsOf<T>; ++i) Commit(warp, in.rows[0] + i, result[i]);
}

// Wrong flips the sign and the fraction's first bit, so that what was finite stays finite.
template <class T>
T Spoil(T value, Sabotage sabotage) {
  if (sabotage == Sabotage::kNone) return value;
  if (sabotage == Sabotage::kNan) return static_cast<T>(0x7FFF7FFF7FFF7FFF);
  return value ^ static_cast<T>(sizeof(T) == 2 ? 0x8200 : 0x8040000080400000);
}

template <char kSpace, class T, int kCount>
void StoreValues(const Instruction& in, Warp& warp) {
  Space<kSpace, sizeof(T) * kCount> space(in, warp, 0, in.offsets[0]);
  const Sabotage sabotage = kSpace == 's' ? Sabotage::kNone : warp.group->kernel.sabotage;
  ForEachLane(warp, [&](int lane) {
    T values[kCount];
    for (int i = 0; i < kCount; ++i) {
      values[i] = Spoil(Get<T>(warp.rows + in.rows[i + 1], lane), sabotage);
    }
    space.Write(lane, values);
  });
}

// Until the wait, the destination holds neither the old data nor the new.
void StartCopy(const Instruction& in, Warp& warp) {
  const Shared<16> to(in, warp, 0, in.offsets[0]);
  Global<16> from(in, warp, 1, in.offsets[1]);
  ForEachLane(warp, [&](int lane) {
    Warp::Copy copy{lane, 0, to.Locate(lane)};
    copy.data.fill(kPoison);
    to.Write(lane, copy.data.data());
    std::memcpy(copy.data.data(), from.Read(lane), 16);
    warp.copies.push_back(copy);
  });
}

void CommitCopies(const Instruction&, Warp& warp) {
  for (Warp::Copy& copy : warp.copies) copy.commits_since += warp.active >> copy.lane & 1;
}

template <bool kAll>
void WaitForCopies(const Instruction& in, Warp& warp) {
  const Shared<16> to(in, warp, 0, 0);
  std::erase_if(warp.copies, [&](const Warp::Copy& copy) {
    if (!(warp.active >> copy.lane & 1)) return false;
    if (!kAll && copy.commits_since <= warp.rows[in.rows[0]][0]) return false;
    to.Write(copy.lane, copy.data.data(), copy.offset);
    return true;
  });
}

// Eight lanes give the rows' addresses of each 8 x 8 matrix. Read as 64 halves, the register that
// receives it is that matrix, row after row.
template <int kCount, bool kTransposed>
void LoadMatrices(const Instruction& in, Warp& warp) {
  uint16_t matrices[kCount][8][8];
  const Shared<16> from(in, warp, kCount, in.offsets[0]);
  for (int lane = 0; lane < 8 * kCount; ++lane) {
    std::memcpy(matrices[lane / 8][lane % 8], from.Read(lane, /*for_whole_warp=*/true), 16);
  }
  // Turing wants a valid address even from the lanes that it ignores.
  for (int lane = 8 * kCount; lane < kLanes && warp.group->kernel.sm < 80; ++lane)
    from.Locate(lane);
  for (int i = 0; i < kCount; ++i) {
    uint16_t result[8][8];
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < 8; ++column) {
        result[row][column] = kTransposed ? matrices[i][column][row] : matrices[i][row][column];
      }
    }
    std::memcpy(warp.rows[in.rows[i]].data(), result, sizeof result);
  }
}

template <int kCount>
void AddMatrixLoads(Forms& forms) {
  const std::string name = absl::StrCat("ldmatrix.sync.aligned.m8n8.x", kCount);
  const std::string operands = (kCount == 1 ? "{W}" : VectorOf('W', kCount)) + ",s";
  Add(forms, name + ".shared.b16",
      {LoadMatrices<kCount, false>, operands, {75, 65}, Flow::kWholeWarp});
  Add(forms, name + ".trans.shared.b16",
      {LoadMatrices<kCount, true>, operands, {75, 65}, Flow::kWholeWarp});
}

template <class T, int kCount>
void AddVector(Forms& forms, const char* types) {
  using Bits = std::make_unsigned_t<T>;
  const auto add = [&](const char* name, Handler run, const std::string& operands) {
    Add(forms, absl::StrCat(name, kCount > 1 ? absl::StrCat(".v", kCount) : "", ".", types),
        {run, operands, sizeof(T) * kCount > 16 ? Since{100, 88} : Since{}, Flow::kNext, true,
         std::is_signed_v<T>});
  };
  const std::string written = VectorOf(kWritten<T>, kCount), read = VectorOf(kRead<T>, kCount);
  add("ld.global|", LoadValues<'g', T, kCount>, written + ",g");
  add("ld.global.nc", LoadValues<'n', T, kCount>, written + ",g");
  add("st.global|", StoreValues<'g', Bits, kCount>, "g," + read);
  if constexpr (sizeof(T) * kCount <= 16) {
    add("ld.shared", LoadValues<'s', T, kCount>, written + ",s");
    add("st.shared", StoreValues<'s', Bits, kCount>, "s," + read);
  }
  if constexpr (kCount == 1) add("ld.param", LoadParameter<T>, written + ",k");
}

template <class T>
void AddType(Forms& forms, const char* types) {
  AddVector<T, 1>(forms, types);
  AddVector<T, 2>(forms, types);
  AddVector<T, 4>(forms, types);
}

}  // namespace

void AddTransfers(Forms& forms) {
  AddType<uint8_t>(forms, "b8|u8");
  AddType<uint16_t>(forms, "b16|u16");
  AddType<uint32_t>(forms, "b32|u32|f32");
  AddType<uint64_t>(forms, "b64|u64|s64");
  AddVector<uint32_t, 8>(forms, "b32|u32|f32");
  AddVector<int8_t, 1>(forms, "s8");
  AddVector<int16_t, 1>(forms, "s16");
  AddVector<int32_t, 1>(forms, "s32");
  AddMatrixLoads<1>(forms);
  AddMatrixLoads<2>(forms);
  AddMatrixLoads<4>(forms);
  Add(forms, "cp.async.ca|cg.shared.global", {StartCopy, "s,g,x", {80, 70}});
  Add(forms, "cp.async.commit_group", {CommitCopies, "", {80, 70}});
  Add(forms, "cp.async.wait_group", {WaitForCopies<false>, "w", {80, 70}});
  Add(forms, "cp.async.wait_all", {WaitForCopies<true>, "", {80, 70}});
}

}  // namespace lathe::ptx
