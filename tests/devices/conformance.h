// What the tests of the conformance suite share.
#pragma once

#include <gtest/gtest.h>

#include <stdexcept>

#include "tests/devices/backend.h"

namespace lathe {

using Words = std::vector<uint32_t>;

// What a buffer holds where nothing may write.
inline constexpr uint32_t kUntouched = 0xdeadbeef;

// A failure throws, which ends the test with the status as its message.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// `count` words that differ from each other and in every byte.
Words Pattern(size_t count, uint32_t seed = 1);

// Says where two buffers first differ.
testing::AssertionResult Same(const Words& actual, const Words& expected);

// The text of a simt.kernel, with less to write. Its arguments are %rows, %span, %pages and then
// `bindings`. The body may use %thread, %group, %id (among all threads), and %cN for any integer N.
struct KernelText {
  std::string name;
  std::string bindings = "%out: !simt.pointer, %in: !simt.pointer";
  int threads = 32;
  int shared_bytes = 0;
  std::string body;
};

class Conformance : public testing::TestWithParam<BackendVariant> {
 public:
  static std::vector<BackendVariant> Variants();
  static std::string NameOf(const testing::TestParamInfo<BackendVariant>& info) {
    return info.param.name;
  }

 protected:
  void SetUp() override { device_ = Must(GetParam().open()); }

  std::string Target() const;
  DeviceAddress Put(const Words& words);
  Words Get(DeviceAddress address, size_t count);
  int64_t Load(const KernelText& kernel);
  // Records them, launches them once, and waits.
  void Execute(const std::vector<Dispatch>& dispatches);

  std::unique_ptr<Device> device_;
};

inline void PrintTo(const BackendVariant& variant, std::ostream* out) { *out << variant.name; }

}  // namespace lathe
