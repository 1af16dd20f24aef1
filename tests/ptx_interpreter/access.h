// Reads and writes of global and shared memory, checked for bounds, alignment and races.
#pragma once

#include <cstring>

#include "absl/strings/str_cat.h"
#include "tests/ptx_interpreter/warp.h"

namespace lathe::ptx {

[[noreturn, gnu::noinline]] inline void FailAccess(const Instruction& in, const Warp& warp,
                                                   int lane, cuda::Result code, const char* what,
                                                   uint64_t address, int bytes) {
  warp.Fail(in, lane, code, absl::StrCat(what, ": ", bytes, " bytes at 0x", absl::Hex(address)));
}

// The accesses of one address operand. These classes copy what they need, so that it stays in the
// host's registers while they go through the lanes.
template <int kBytes>
class Access {
 protected:
  Access(const Instruction& in, Warp& warp, int operand, int32_t offset)
      : in_(in), warp_(warp), base_(warp.rows + in.rows[operand]), offset_(offset) {}

  void Check(bool good, int lane, cuda::Result code, const char* what, uint64_t address) const {
    if (!good) FailAccess(in_, warp_, lane, code, what, address, kBytes);
  }

  const Instruction& in_;
  Warp& warp_;
  const Row* base_;
  int32_t offset_;
};

template <int kBytes, bool kReadOnlyCache = false>
class Global : Access<kBytes> {
 public:
  Global(const Instruction& in, Warp& warp, int operand, int32_t offset)
      : Access<kBytes>(in, warp, operand, offset),
        serial_(warp.group->serial),
        first_serial_(warp.group->first_serial) {}

  // The read-only cache may miss even a workgroup's own stores.
  [[gnu::always_inline]] const uint8_t* Read(int lane) {
    const uint64_t at = Locate(lane);
    const uint32_t last = __builtin_reduce_max(Writers(at));
    this->Check(last <= first_serial_ || (!kReadOnlyCache && last == serial_), lane, kLaunchFailed,
                "global race: load of what this launch stores", view_.start + at);
    return view_.data + at;
  }

  // Workgroups may all store the same value. Single bytes are not tracked.
  [[gnu::always_inline]] void Write(int lane, const void* values) {
    const uint64_t at = Locate(lane);
    if constexpr (kBytes > 1) {
      const Serials last = Writers(at);
      this->Check(!__builtin_reduce_or((last > first_serial_) & (last != serial_)) ||
                      std::memcmp(view_.data + at, values, kBytes) == 0,
                  lane, kLaunchFailed, "global race: store over another workgroup's",
                  view_.start + at);
      std::fill_n(view_.writers + at / 2, kBytes / 2, serial_);
    }
    std::memcpy(view_.data + at, values, kBytes);
  }

 private:
  using Serials [[clang::ext_vector_type((kBytes + 1) / 2)]] = uint32_t;

  [[gnu::always_inline]] uint64_t Locate(int lane) {
    const uint64_t address = Get<uint64_t>(this->base_, lane) + this->offset_;
    if (!view_.Holds(address, kBytes)) [[unlikely]] {
      view_ = this->warp_.group->memory.Around(address);
      this->Check(view_.Holds(address, kBytes), lane, kIllegalAddress,
                  "global access out of bounds", address);
    }
    this->Check(address % kBytes == 0, lane, kMisalignedAddress, "misaligned global access",
                address);
    return address - view_.start;
  }

  Serials Writers(uint64_t at) const {
    Serials serials;
    std::memcpy(&serials, view_.writers + at / 2, sizeof serials);
    return serials;
  }

  Memory::View view_ = {};
  uint32_t serial_, first_serial_;
};

template <int kBytes>
class Shared : Access<kBytes> {
 public:
  Shared(const Instruction& in, Warp& warp, int operand, int32_t offset)
      : Access<kBytes>(in, warp, operand, offset),
        data_(warp.group->shared),
        readers_(warp.group->readers.data()),
        writers_(warp.group->writers.data()),
        first_thread_(warp.first_thread + 1) {}

  [[gnu::always_inline]] uint32_t Locate(int lane) const {
    const uint32_t at = (*this->base_)[lane] + this->offset_;
    this->Check(size_t{at} + kBytes <= data_.size(), lane, kIllegalAddress,
                "shared access out of bounds", at);
    this->Check(at % kBytes == 0, lane, kMisalignedAddress, "misaligned shared access", at);
    return at;
  }

  [[gnu::always_inline]] const uint8_t* Read(int lane, bool for_whole_warp = false) const {
    const uint32_t at = Locate(lane);
    const uint16_t thread = for_whole_warp ? kSeveral : first_thread_ + lane;
    const Threads writers = Marks(writers_, at);
    this->Check(!__builtin_reduce_or(Others(writers, thread) & ~writers), lane, kLaunchFailed,
                "shared race: read after another thread's write", at);
    Mark(readers_, at, thread);
    return &data_[at];
  }

  // Threads may all write the same value. Parts of words are not tracked.
  [[gnu::always_inline]] void Write(int lane, const void* values, uint32_t at) const {
    if constexpr (kBytes >= 4) {
      const uint16_t thread = first_thread_ + lane;
      if (__builtin_reduce_or(Others(Marks(writers_, at), thread))) {
        this->Check(std::memcmp(&data_[at], values, kBytes) == 0, lane, kLaunchFailed,
                    "shared race: write after another thread's write", at);
      } else {
        this->Check(!__builtin_reduce_or(Others(Marks(readers_, at), thread)), lane, kLaunchFailed,
                    "shared race: write after another thread's read", at);
      }
      Mark(writers_, at, thread);
    }
    std::memcpy(&data_[at], values, kBytes);
  }
  [[gnu::always_inline]] void Write(int lane, const void* values) const {
    Write(lane, values, Locate(lane));
  }

 private:
  static constexpr uint16_t kSeveral = Workgroup::kSeveral;
  using Threads [[clang::ext_vector_type((kBytes + 3) / 4)]] = uint16_t;

  static Threads Marks(const uint16_t* all, uint32_t at) {
    Threads marks;
    std::memcpy(&marks, all + at / 4, sizeof marks);
    return marks;
  }

  // kSeveral for each word that another thread has marked, and otherwise 0.
  static Threads Others(Threads marks, uint16_t thread) {
    return __builtin_convertvector((marks != 0) & (marks != thread), Threads);
  }

  static void Mark(uint16_t* all, uint32_t at, uint16_t thread) {
    const Threads marks = Others(Marks(all, at), thread) | thread;
    std::memcpy(all + at / 4, &marks, sizeof marks);
  }

  std::span<uint8_t> data_;
  uint16_t *readers_, *writers_;
  int first_thread_;
};

// 's'hared memory, 'g'lobal memory, or that through the 'n'on-coherent cache.
template <char kSpace, int kBytes>
using Space = std::conditional_t<kSpace == 's', Shared<kBytes>, Global<kBytes, kSpace == 'n'>>;

}  // namespace lathe::ptx
