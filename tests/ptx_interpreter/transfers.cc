// Instructions that touch memory, with the checks of bounds, alignment and races.
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tests/ptx_interpreter/forms.h"
#include "tests/ptx_interpreter/warp.h"

namespace lathe::ptx {
namespace {

constexpr uint16_t kSeveral = Workgroup::kSeveral;

// One lane's part in an instruction.
struct Access {
  const Instruction& in;
  Warp& warp;
  int lane;

  uint16_t Thread() const { return warp.first_thread + lane + 1; }

  [[noreturn, gnu::noinline]] static void Fail(Access access, cuda::Result code, const char* what,
                                               uint64_t address, int bytes) {
    access.warp.Fail(access.in, access.lane, code,
                     absl::StrCat(what, ": ", bytes, " bytes at 0x", absl::Hex(address)));
  }

  template <int kBytes>
  uint8_t* Global(int operand, int32_t offset) const {
    const uint64_t address = Get<uint64_t>(warp.rows + in.rows[operand], lane) + offset;
    uint8_t* data = warp.group->memory.Find(address, kBytes);
    if (!data) Fail(*this, kIllegalAddress, "global access out of bounds", address, kBytes);
    if (address % kBytes)
      Fail(*this, kMisalignedAddress, "misaligned global access", address, kBytes);
    return data;
  }

  template <int kBytes>
  uint32_t SharedOffset(int operand) const {
    const uint32_t offset = warp.rows[in.rows[operand]][lane] + in.offsets[0];
    if (size_t{offset} + kBytes > warp.group->shared.size()) {
      Fail(*this, kIllegalAddress, "shared access out of bounds", offset, kBytes);
    }
    if (offset % kBytes)
      Fail(*this, kMisalignedAddress, "misaligned shared access", offset, kBytes);
    return offset;
  }

  template <int kBytes>
  const uint8_t* ReadShared(uint32_t offset, uint16_t reader) const {
    constexpr int kWords = (kBytes + 3) / 4;
    using Threads [[clang::ext_vector_type(kWords)]] = uint16_t;
    Workgroup& group = *warp.group;
    Threads writers, readers;
    std::memcpy(&writers, &group.writers[offset / 4], sizeof writers);
    std::memcpy(&readers, &group.readers[offset / 4], sizeof readers);
    if (__builtin_reduce_or((writers != 0) & (writers != reader) & (writers != kSeveral))) {
      Fail(*this, kLaunchFailed, "shared race: read after another thread's write", offset, kBytes);
    }
    readers = reader | __builtin_convertvector((readers != 0) & (readers != reader), Threads);
    std::memcpy(&group.readers[offset / 4], &readers, sizeof readers);
    return &group.shared[offset];
  }

  // Threads may all write the same value. Parts of words are not tracked.
  template <int kBytes>
  void WriteShared(uint32_t offset, const void* data) const {
    Workgroup& group = *warp.group;
    for (int i = 0; i + 4 <= kBytes; i += 4) {
      const uint16_t reader = group.readers[(offset + i) / 4];
      uint16_t& writer = group.writers[(offset + i) / 4];
      const bool second = writer && writer != Thread();
      const bool same = second && std::memcmp(&group.shared[offset + i],
                                              static_cast<const char*>(data) + i, 4) == 0;
      if (second && !same) {
        Fail(*this, kLaunchFailed, "shared race: write after another thread's write", offset,
             kBytes);
      }
      if (reader && reader != Thread() && !same) {
        Fail(*this, kLaunchFailed, "shared race: write after another thread's read", offset,
             kBytes);
      }
      writer = second ? kSeveral : Thread();
    }
    std::memcpy(&group.shared[offset], data, kBytes);
  }
};

template <class F>
void ForEachLane(const Instruction& in, Warp& warp, F f) {
  for (uint32_t left = warp.active; left; left &= left - 1) {
    f(Access{in, warp, std::countr_zero(left)});
  }
}

template <char kSpace, class T, int kCount>
void LoadValues(const Instruction& in, Warp& warp) {
  constexpr int kBytes = sizeof(T) * kCount;
  Row* to[kCount];
  for (int i = 0; i < kCount; ++i) to[i] = warp.rows + in.rows[i];
  ForEachLane(in, warp, [&](Access access) {
    T values[kCount];
    if constexpr (kSpace == 'g') {
      std::memcpy(values, access.Global<kBytes>(kCount, in.offsets[0]), kBytes);
    } else {
      const uint32_t offset = access.SharedOffset<kBytes>(kCount);
      std::memcpy(values, access.ReadShared<kBytes>(offset, access.Thread()), kBytes);
    }
    for (int i = 0; i < kCount; ++i) Put(to[i], access.lane, values[i]);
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
  if (sabotage == Sabotage::kNan) return static_cast<T>(0x7FFF7FFF7FFF7FFF);
  return value ^ static_cast<T>(sizeof(T) == 2 ? 0x8200 : 0x8040000080400000);
}

template <char kSpace, class T, int kCount>
void StoreValues(const Instruction& in, Warp& warp) {
  constexpr int kBytes = sizeof(T) * kCount;
  const Sabotage sabotage = warp.group->kernel.sabotage;
  ForEachLane(in, warp, [&](Access access) {
    T values[kCount];
    for (int i = 0; i < kCount; ++i) values[i] = Get<T>(warp.rows + in.rows[i + 1], access.lane);
    if constexpr (kSpace == 'g') {
      if (sabotage != Sabotage::kNone) {
        for (T& value : values) value = Spoil(value, sabotage);
      }
      std::memcpy(access.Global<kBytes>(0, in.offsets[0]), values, kBytes);
    } else {
      access.WriteShared<kBytes>(access.SharedOffset<kBytes>(0), values);
    }
  });
}

// Until the wait, the destination holds neither the old data nor the new.
void StartCopy(const Instruction& in, Warp& warp) {
  ForEachLane(in, warp, [&](Access access) {
    Warp::Copy copy{access.lane, 0, access.SharedOffset<16>(0)};
    copy.data.fill(kPoison);
    access.WriteShared<16>(copy.offset, copy.data.data());
    std::memcpy(copy.data.data(), access.Global<16>(1, in.offsets[1]), 16);
    warp.copies.push_back(copy);
  });
}

void CommitCopies(const Instruction&, Warp& warp) {
  for (Warp::Copy& copy : warp.copies) copy.commits_since += warp.active >> copy.lane & 1;
}

template <bool kAll>
void WaitForCopies(const Instruction& in, Warp& warp) {
  std::erase_if(warp.copies, [&](const Warp::Copy& copy) {
    if (!(warp.active >> copy.lane & 1)) return false;
    if (!kAll && copy.commits_since <= warp.rows[in.rows[0]][0]) return false;
    Access{in, warp, copy.lane}.WriteShared<16>(copy.offset, copy.data.data());
    return true;
  });
}

// Eight lanes give the rows' addresses of each 8 x 8 matrix. Read as 64 halves, the register that
// receives it is that matrix, row after row.
template <int kCount, bool kTransposed>
void LoadMatrices(const Instruction& in, Warp& warp) {
  uint16_t matrices[kCount][8][8];
  // Turing wants a valid address even from the lanes that it ignores.
  for (int lane = 0; lane < (warp.group->kernel.sm < 80 ? kLanes : 8 * kCount); ++lane) {
    const Access access{in, warp, lane};
    const uint32_t offset = access.SharedOffset<16>(kCount);
    if (lane >= 8 * kCount) continue;
    std::memcpy(matrices[lane / 8][lane % 8], access.ReadShared<16>(offset, kSeveral), 16);
  }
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
  for (const char* name : {"ld.global|const|", "ld.global.nc"}) {
    add(name, LoadValues<'g', T, kCount>, written + ",g");
  }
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
