#include "api/loading/int6_report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "support/status.h"
#include "support/text_file.h"

namespace lathe {
namespace {

constexpr int kReportVersion = 1;
constexpr std::string_view kCacheKind = "int6.json";

std::string CacheKey(const DeviceInfo& device) { return Cat(device.name, '\n', device.driver); }

// Null if `object` is none, or lacks the key.
const Json& Member(const Json& object, const char* key) {
  static const Json kAbsent;
  return object.contains(key) ? object[key] : kAbsent;
}

// One short line, whatever the file held.
std::string Show(const Json& value) {
  constexpr size_t kLongest = 100;
  if (value.is_null()) return "missing";
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

bool Is(const Json& value, std::string_view text) {
  return value.is_string() && value.get_ref<const std::string&>() == text;
}

// A report may give a name bare, or in an object with other facts.
Json NameOf(const Json& value) { return value.contains("name") ? value["name"] : value; }

// What `lathe devices --check --json` prints serves as a report too.
Json Unwrap(const Json& file, const DeviceInfo& device) {
  const Json& devices = Member(file, "devices");
  if (file.contains("claim_gate") || !devices.is_array()) return file;
  const Json* report = &file;
  for (const Json& entry : devices) {
    if (!entry.contains("int6_report")) continue;
    report = &entry["int6_report"];
    if (Is(Member(*report, "device"), device.name)) break;
  }
  return *report;
}

template <typename... Parts>
absl::Status Closed(const Parts&... why) {
  return absl::FailedPreconditionError(Cat(why...));
}

absl::Status JudgeText(std::string_view text, const std::string& name, const RunOptions& options,
                       const DeviceInfo& device, std::string_view kernel) {
  const absl::StatusOr<Json> file = ParseJson(text, name);
  if (!file.ok()) return Closed("the int6 report is malformed: ", file.status().message());
  return WithContext(JudgeInt6Report(Unwrap(*file, device), device, kernel, options.min_tops),
                     "the int6 report ", name, " does not pass");
}

}  // namespace

Json Int6Report(const DeviceInfo& device, const Int6Measurement& measurement) {
  const bool measured = measurement.exact && !measurement.emulated;
  const double two_pass = measured ? measurement.two_pass_tops : 0;
  const double single_pass = measured ? measurement.single_pass_tops : 0;
  return {{"report_version", kReportVersion},
          {"device", device.name},
          {"driver", device.driver},
          {"target", device.target},
          {"kernel", kInt6Kernel},
          {"emulated", measurement.emulated},
          {"claim_gate",
           {{"fused_two_pass_kernel_measured", measured},
            {"imma_sp_sass_observed", measurement.imma_sp_seen}}},
          {"metrics",  // The faster form is the one that a model would run.
           {{"avg_hardware_imma_tops", std::max(two_pass, single_pass)},
            {"two_pass_tops", two_pass},
            {"single_pass_tops", single_pass}}},
          {"note", measurement.note}};
}

absl::StatusOr<std::filesystem::path> CacheInt6Report(const DeviceInfo& device, const Json& report,
                                                      const CacheFolder& cache) {
  const std::string text = report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  RETURN_IF_ERROR(cache.Put(kCacheKind, CacheKey(device), text));
  return cache.PathOf(kCacheKind, CacheKey(device));
}

absl::Status JudgeInt6Report(const Json& report, const DeviceInfo& device, std::string_view kernel,
                             double min_tops) {
  if (!report.is_object()) return Closed("it is malformed, as it is not a JSON object");
  if (const Json& version = Member(report, "report_version");
      !version.is_null() && version != kReportVersion) {
    return Closed("it has version ", Show(version), ", and this lathe reads ", kReportVersion);
  }
  for (const auto& [key, expected] :
       {std::pair<const char*, std::string_view>("device", device.name), {"kernel", kernel}}) {
    const Json named = NameOf(Member(report, key));
    if (!report.contains(key) || Is(named, expected)) continue;
    return Closed("it names another ", key, ", ", Show(named), " and not \"", expected, "\"");
  }
  if (report.contains("emulated") && report["emulated"] != false) {
    return Closed("it was made under emulation, which measures no hardware");
  }
  for (const char* key : {"fused_two_pass_kernel_measured", "imma_sp_sass_observed"}) {
    const Json& claim = Member(Member(report, "claim_gate"), key);
    if (claim != true) return Closed("claim_gate.", key, " is ", Show(claim), ", and not true");
  }
  const Json& rate = Member(Member(report, "metrics"), "avg_hardware_imma_tops");
  const bool finite = rate.is_number() && std::isfinite(rate.get<double>());
  if (finite && rate.get<double>() >= min_tops) return absl::OkStatus();
  return Closed("metrics.avg_hardware_imma_tops is ",
                finite             ? Cat(Show(rate), ", below --min-tops ", min_tops)
                : rate.is_number() ? "not finite"
                                   : Show(rate) + ", and not a number");
}

absl::Status Int6Gate(const RunOptions& options, const DeviceInfo& device, std::string_view kernel,
                      const CacheFolder& cache) {
  if (!options.int6_report.empty()) {
    const absl::StatusOr<std::string> text = ReadTextFile(options.int6_report);
    if (!text.ok()) return Closed("the int6 report cannot be read: ", text.status().message());
    return JudgeText(*text, options.int6_report, options, device, kernel);
  }
  const std::optional<std::string> text = cache.Get(kCacheKind, CacheKey(device));
  if (!text) {
    return Closed("there is no int6 report for ", device.name,
                  " and its driver; run `lathe devices --check`, or give --int6-report");
  }
  return JudgeText(*text, cache.PathOf(kCacheKind, CacheKey(device)), options, device, kernel);
}

}  // namespace lathe
