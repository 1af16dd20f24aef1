#include "tests/random/fence.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <set>
#include <system_error>

#include "runtime/devices/cpu_device.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

const int64_t kPage = sysconf(_SC_PAGESIZE);
// Wide enough that a stride of several rows does not step over it.
const int64_t kGuardBytes = 64 * kPage;

bool HasHostAddresses(const Device& device) {
  const DeviceInfo& info = device.info();
  return info.api == Api::kCpu || (info.api == Api::kVulkan && info.software);
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

void Protect(DeviceAddress start, int64_t bytes, int access) {
  if (mprotect(PointerTo(start), bytes, access) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
}

bool IsPoison(const std::byte* start, int64_t bytes) {
  return bytes == 0 || (*start == kPoison && std::memcmp(start, start + 1, bytes - 1) == 0);
}

}  // namespace

// Notes a fault in a guard page and lets the kernel go on, on whichever thread, so that the fault
// can be reported with the launch. The set changes only while no kernel runs.
struct Tripwire {
  static void Arm(Fence& fence) {
    [[maybe_unused]] static const bool installed = [] {
      struct sigaction action = {};
      action.sa_sigaction = OnFault;
      action.sa_flags = SA_SIGINFO;
      return sigaction(SIGSEGV, &action, &before) == 0;
    }();
    fences.insert(&fence);
  }

  static void OnFault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
    const DeviceAddress address = AddressOf(fault->si_addr);
    for (Fence* fence : fences) {
      if (address + kGuardBytes - fence->start_ >= uint64_t(fence->total_ + 2 * kGuardBytes)) {
        continue;
      }
      if (fence->touched_ == 0) fence->touched_ = address;
      mprotect(PointerTo(address / kPage * kPage), kPage, PROT_READ | PROT_WRITE);
      return;
    }
    sigaction(SIGSEGV, &before, nullptr);  // Any other is a crash, when the access is repeated.
  }

  static inline std::set<Fence*> fences;
  static inline struct sigaction before;
};

Fence::Fence(Device& device, std::string name, Bytes content, Rules rules)
    : device_(device),
      name_(std::move(name)),
      on_host_(HasHostAddresses(device)),
      bytes_(std::ssize(content)) {
  if (!on_host_) {
    total_ = RoundUp(bytes_, 4) + rules.slack;
    start_ = device.Allocate(total_).value();
    std::vector<std::byte> image(total_);
    std::memset(image.data(), static_cast<int>(kPoison), total_);
    std::memcpy(image.data(), content.data(), bytes_);
    Require(device.Upload(start_, image));
    return;
  }
  const int64_t body = RoundUp(bytes_, rules.alignment);
  lead_ = RoundUp(body, kPage) - body;
  total_ = lead_ + body + RoundUp(rules.slack, kPage);
  start_ = kGuardBytes + AddressOf(mmap(nullptr, total_ + 2 * kGuardBytes, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  Protect(start_, total_, PROT_READ | PROT_WRITE);
  std::memset(PointerTo(start_), static_cast<int>(kPoison), total_);
  if (bytes_ > 0) std::memcpy(PointerTo(address()), content.data(), bytes_);
  Protect(address() + body, total_ - lead_ - body, PROT_READ);
  Tripwire::Arm(*this);
}

Fence::~Fence() {
  if (!on_host_) {
    device_.Free(start_);
    return;
  }
  Tripwire::fences.erase(this);
  munmap(PointerTo(start_ - kGuardBytes), total_ + 2 * kGuardBytes);
}

absl::StatusOr<std::vector<std::byte>> Fence::Read() const {
  if (touched_ != 0) {
    return Invalid("it touches a guard page, at byte ", static_cast<int64_t>(touched_ - address()),
                   " of ", name_, ", which has ", bytes_);
  }
  std::vector<std::byte> copy;
  if (!on_host_) copy = Download(device_, start_, total_);
  const std::byte* const own = on_host_ ? PointerTo(address()) : copy.data();
  if (!IsPoison(own - lead_, lead_) || !IsPoison(own + bytes_, total_ - lead_ - bytes_)) {
    return Invalid("it writes outside ", name_);
  }
  return std::vector(own, own + bytes_);
}

std::vector<std::byte> Download(Device& device, DeviceAddress address, int64_t bytes) {
  if (HasHostAddresses(device)) return {PointerTo(address), PointerTo(address + bytes)};
  std::vector<std::byte> copy(RoundUp(bytes, 4));
  Require(device.Download(copy, address));
  copy.resize(bytes);
  return copy;
}

}  // namespace lathe
