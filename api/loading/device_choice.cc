#include "api/loading/device_choice.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "runtime/devices/cpu_device.h"
#include "runtime/devices/registry.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr Api kGpuApis[] = {Api::kCuda, Api::kVulkan, Api::kMetal};

// Free memory less a margin for the driver and the desktop. It keeps five significant bits, so that
// what other programs take from day to day seldom changes the compile cache's key.
int64_t UsableBytes(int64_t free_bytes) {
  const uint64_t bytes = free_bytes - std::min<int64_t>(free_bytes / 10, 768 << 20);
  const int dropped = std::max<int>(std::bit_width(bytes), 5) - 5;
  return std::max<int64_t>(bytes >> dropped << dropped, 1);
}

// A named device takes the whole model, unless the user has allowed a split.
Site SiteOn(DeviceInfo device, bool named, int64_t cap) {
  const int64_t usable = UsableBytes(device.free_bytes);
  const int64_t unless_capped = named ? 0 : usable;
  return {std::move(device), named, cap > 0 ? std::min(cap, usable) : unless_capped};
}

// Real before software, discrete before integrated, then by memory, and Vulkan last for one card.
void SortBestFirst(std::vector<DeviceInfo>& devices) {
  std::map<std::string, int64_t> memory;  // By card, since two APIs count it differently.
  for (const DeviceInfo& d : devices) memory[d.name] = std::max(memory[d.name], d.total_bytes);
  std::ranges::sort(devices, {}, [&](const DeviceInfo& d) {
    return std::tuple(d.software, d.integrated, -memory[d.name], d.api == Api::kVulkan, d.api,
                      d.index);
  });
}

absl::StatusOr<DeviceInfo> FindNamed(const DeviceRequest& request) {
  if (!request.is_gpu()) return CpuDevice::Describe();
  ASSIGN_OR_RETURN(std::vector<DeviceInfo> devices, ListDevices(request.api));
  SortBestFirst(devices);
  std::erase_if(devices, [&](auto& d) { return request.index >= 0 && d.index != request.index; });
  if (devices.empty()) {
    return absl::NotFoundError(
        "there is no such device; `lathe devices` lists those that are here");
  }
  const auto usable = std::ranges::find(devices, "", &DeviceInfo::unusable);
  if (usable == devices.end()) return absl::FailedPreconditionError(devices[0].unusable);
  return *usable;
}

// The real GPUs, best first. A driver that is there but fails stands in for its devices, as one
// that is unusable: it is a fallback only if nothing better works.
std::vector<DeviceInfo> Candidates(absl::FunctionRef<bool(Api)> may_use,
                                   std::vector<Decision>& unused) {
  std::vector<DeviceInfo> candidates;
  for (const Api api : kGpuApis) {
    if (!may_use(api)) continue;
    const std::string name(ApiName(api));
    const absl::StatusOr<std::vector<DeviceInfo>> listed = ListDevices(api);
    const std::string why(listed.status().message());
    if (absl::IsNotFound(listed.status())) {
      unused.push_back({name, "not used", why});
    } else if (!listed.ok()) {
      const bool first = api == Api::kCuda;
      candidates.push_back({.api = api,
                            .index = -1,
                            .name = name,
                            .integrated = !first,
                            .total_bytes = first ? std::numeric_limits<int64_t>::max() : 0,
                            .unusable = why});
    }
    for (const DeviceInfo& device : listed.value_or(std::vector<DeviceInfo>())) {
      if (!device.software) {
        candidates.push_back(device);
        continue;
      }
      unused.push_back({DeviceName(device), "not used",
                        Cat(device.name, " is software, which runs only when --device names it")});
    }
  }
  SortBestFirst(candidates);
  return candidates;
}

bool Same(const DeviceInfo& a, const DeviceInfo& b) { return a.api == b.api && a.index == b.index; }

}  // namespace

std::string DeviceName(const DeviceInfo& device) {
  const bool numbered = device.api == Api::kCuda || device.api == Api::kVulkan;
  if (device.index < (numbered ? 0 : 1)) return std::string(ApiName(device.api));
  return Cat(ApiName(device.api), ':', device.index);
}

absl::StatusOr<DeviceRequest> DeviceRequest::Parse(std::string_view name) {
  const std::string text = NormalizeName(name);
  if (text == "auto" || text == "cpu") return DeviceRequest{.named = text == "cpu"};
  int index = -1;
  std::from_chars(text.data() + (text.find(':') + 1), text.data() + text.size(), index);
  for (const Api api : kGpuApis) {
    if (text == (index < 0 ? Cat(ApiName(api)) : Cat(ApiName(api), ':', index))) {
      return DeviceRequest{true, api, index};
    }
  }
  return Invalid("\"", name, "\" is not one of auto, cpu, cuda[:N], vulkan[:N], metal");
}

absl::StatusOr<std::string> ParsePrefillMode(std::string_view name) {
  const std::vector<std::vector<std::string>> modes = {{"auto"},
                                                       {"cpu-f32", "cpu", "f32"},
                                                       {"packed", "gguf", "packed-gguf"},
                                                       {"device-f32", "metal", "metal-f32"}};
  for (const std::vector<std::string>& spellings : modes) {
    if (std::ranges::count(spellings, NormalizeName(name)) > 0) return spellings[0];
  }
  return Invalid("\"", name, "\" is not one of auto, cpu-f32, packed, device-f32");
}

absl::StatusOr<PhaseRequests> PhaseRequests::Parse(const CompileOptions& code,
                                                   const RunOptions& run) {
  const auto decode = DeviceRequest::Parse(run.device);
  const auto prefill = DeviceRequest::Parse(run.prefill_device);
  const auto mode = ParsePrefillMode(code.prefill_mode);
  RETURN_IF_ERROR(WithContext(decode.status(), "--device"));
  RETURN_IF_ERROR(WithContext(prefill.status(), "--prefill-device"));
  RETURN_IF_ERROR(WithContext(mode.status(), "--prefill-mode"));
  if (run.device_memory < 0) {
    return Invalid("--device-memory is ", run.device_memory, "; it must be positive");
  }
  const bool on_cpu = *mode == "cpu-f32";
  const bool on_gpu = *mode == "packed" || *mode == "device-f32";
  if (on_cpu ? prefill->is_gpu() : on_gpu && prefill->is_cpu()) {
    return Invalid("--prefill-mode ", *mode, " runs prefill on ", on_cpu ? "the CPU" : "a GPU",
                   ", but --prefill-device is ", run.prefill_device, "; leave one of them out");
  }
  return PhaseRequests{*decode, on_cpu ? DeviceRequest{.named = true} : *prefill, *mode, on_gpu};
}

int64_t Site::LargestWeight() const {
  return std::max<int64_t>(device.max_allocation - kSlackBytes, 0);
}

std::vector<Site> Route::Gpus() const {
  std::vector<Site> gpus;
  if (decode.is_gpu()) gpus.push_back(decode);
  if (prefill.is_gpu() && !Same(prefill.device, decode.device)) gpus.push_back(prefill);
  return gpus;
}

absl::StatusOr<DeviceChoice> DeviceChoice::Create(const CompileOptions& code, const RunOptions& run,
                                                  absl::FunctionRef<bool(Api)> may_use) {
  DeviceChoice choice;
  ASSIGN_OR_RETURN(choice.requests_, PhaseRequests::Parse(code, run));
  const auto& [decode, prefill, mode, prefill_wants_gpu] = choice.requests_;
  const auto sites = [&](const DeviceRequest& request) -> absl::StatusOr<std::vector<Site>> {
    if (request.named) {
      ASSIGN_OR_RETURN(DeviceInfo device, FindNamed(request));
      return std::vector{SiteOn(std::move(device), true, run.device_memory)};
    }
    std::vector<Site> found;
    for (DeviceInfo& device : Candidates(may_use, choice.unused_)) {
      found.push_back(SiteOn(std::move(device), false, run.device_memory));
    }
    found.push_back({CpuDevice::Describe()});
    return found;
  };
  const auto decode_sites = sites(decode);
  RETURN_IF_ERROR(WithContext(decode_sites.status(), "--device ", run.device));
  if (!prefill.named && !(prefill_wants_gpu && decode.is_cpu())) {
    for (const Site& site : *decode_sites) {
      choice.routes_.push_back({site, {site.device, false, site.memory}});
    }
    return choice;
  }
  const auto prefill_sites = sites(prefill);
  RETURN_IF_ERROR(WithContext(prefill_sites.status(), "--prefill-device ", run.prefill_device));
  for (const Site& first : *decode_sites) {
    for (const Site& second : *prefill_sites) choice.routes_.push_back({first, second});
  }
  return choice;
}

std::string DeviceChoice::Chosen() const {
  return DeviceName((route().decode.named ? route().prefill : route().decode).device);
}

std::string DeviceChoice::Blame(const absl::Status& failure) const {
  std::string why(failure.message());
  std::ranges::replace(why, '\n', ' ');  // A driver's log may have many lines.
  return why.starts_with(Chosen()) ? why : Cat(Chosen(), ": ", why);
}

void DeviceChoice::Reject(const absl::Status& why, bool fault) {
  if (fault) {
    faults_ += Cat(faults_.empty() ? "" : "; ", Blame(why));
  } else {
    unused_.push_back({Chosen(), "not used", Cat(why.message())});
  }
  routes_.pop_front();
}

absl::Status DeviceChoice::WithFaults(const absl::Status& failure) const {
  if (faults_.empty()) return failure;
  return {failure.code(), Cat(failure.message(), " (after falling back from ", faults_, ")")};
}

std::vector<Decision> DeviceChoice::Explain(const DeviceInfo& decode,
                                            const DeviceInfo& prefill) const {
  const auto decide = [&](const char* what, const DeviceInfo& device, const Site& site) {
    const char* why = site.is_gpu() ? " is the best GPU here" : ", as no GPU here can be used";
    if (!Same(device, site.device)) why = ", as the program has this phase there";
    return Decision{what, DeviceName(device), device.name + (site.named ? ", as asked" : why)};
  };
  Decision first = decide("device", decode, route().decode);
  Decision second = decide("prefill device", prefill, route().prefill);
  if (!route().prefill.named && Same(prefill, decode)) second.why = "the same as decode's";
  if (requests_.mode == "cpu-f32") second.why = "--prefill-mode cpu-f32 asked for it";
  if (!faults_.empty()) {
    Decision& fallen = route().decode.named ? second : first;
    fallen.why = "falling back from " + faults_;
    fallen.fallback = true;
  } else if (requests_.prefill_wants_gpu && prefill.api == Api::kCpu) {
    second.why = Cat("--prefill-mode ", requests_.mode, " is for a GPU, and none can be used");
    second.fallback = true;
  }
  std::vector<Decision> decisions = {first, second};
  decisions.insert(decisions.end(), unused_.begin(), unused_.end());
  return decisions;
}

}  // namespace lathe
