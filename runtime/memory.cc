#include "runtime/memory.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

absl::Status Repeat(Device& device, DeviceAddress address, int64_t bytes, Bytes pattern) {
  int64_t done = std::min<int64_t>(bytes, std::ssize(pattern));
  RETURN_IF_ERROR(device.Upload(address, pattern.first(done)));
  for (; done < bytes; done *= 2) {
    RETURN_IF_ERROR(device.Copy(address + done, address, std::min(done, bytes - done)));
  }
  return absl::OkStatus();
}

absl::Status Zero(Device& device, DeviceAddress address, int64_t bytes) {
  static std::array<std::byte, 64 << 10> zeros;  // Not const, to stay out of the binary.
  return Repeat(device, address, bytes, zeros);
}

absl::StatusOr<Buffer> Buffer::Allocate(Device& device, int64_t bytes, const Purpose& purpose,
                                        int64_t slack) {
  const int64_t padded = RoundUp(bytes, 4) + slack;
  const absl::StatusOr<DeviceAddress> address = device.Allocate(padded);
  if (absl::IsResourceExhausted(address.status())) {
    return absl::ResourceExhaustedError(Cat("out of memory: cannot get ", CeilDiv(bytes, 1 << 20),
                                            " MiB for ", purpose.name, " (",
                                            address.status().message(), "); ", purpose.remedy));
  }
  RETURN_IF_ERROR(address.status());
  Buffer buffer;
  buffer.start_ = {PointerTo(*address), Free{&device}};
  buffer.bytes_ = bytes;
  if (device.info().api != Api::kCpu) RETURN_IF_ERROR(Zero(device, *address, padded));
  return buffer;
}

int64_t Buffer::Largest(const Device& device) {
  return device.info().max_allocation / 4 * 4 - kSlackBytes;
}

}  // namespace lathe
