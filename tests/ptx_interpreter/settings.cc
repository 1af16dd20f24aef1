#include "tests/ptx_interpreter/settings.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace lathe::ptx {
namespace {

std::string Variable(const std::string& name, const char* otherwise) {
  const char* value = std::getenv(("STAND_IN_CUDA_" + name).c_str());
  return value && *value ? value : otherwise;
}

[[noreturn]] void Refuse(const std::string& text) {
  throw Error{kUnknown, "cannot read '" + text + "' in a STAND_IN_CUDA variable"};
}

size_t Number(const std::string& text) {
  size_t value = 0;
  if (!absl::SimpleAtoi(text, &value)) Refuse(text);
  return value;
}

int NewestPtx(int version) {
  const int major = version / 1000, minor = version % 1000 / 10;
  if (major <= 10) return 63 + minor - 3 * (10 - major);
  return 70 + 10 * (major - 11) + minor - (major == 12 && minor > 5);  // CUDA 12.6 brought none.
}

Settings::Failure ReadFailure(const std::string& text) {
#define NAME(symbol, ...) " " #symbol
  constexpr std::string_view kFunctions = LATHE_CUDA_FUNCTIONS(NAME) " ";
#undef NAME
  std::vector<std::string> parts = absl::StrSplit(text, ':');
  const auto exists = [&](const char* ending) {
    return kFunctions.find(" " + parts[0] + ending) != std::string_view::npos;
  };
  if (parts.size() != 3 || parts[0].ends_with("_v2") || !(exists(" ") || exists("_v2 ")))
    Refuse(text);
  const bool and_later = parts[1].ends_with('+');
  if (and_later) parts[1].pop_back();
  return {parts[0], static_cast<int>(Number(parts[1])), and_later,
          static_cast<cuda::Result>(Number(parts[2]))};
}

}  // namespace

Settings Settings::FromEnvironment() {
  Settings settings;
  const std::vector<std::string> sms = absl::StrSplit(Variable("SM", "80"), ',');
  for (size_t i = 0, count = Number(Variable("DEVICES", "1")); i < count; ++i) {
    settings.sms.push_back(Number(sms[std::min(i, sms.size() - 1)]));
  }
  settings.memory = Number(Variable("MEMORY", "1073741824"));
  settings.version = Number(Variable("VERSION", "12080"));
  settings.newest_ptx = NewestPtx(settings.version);
  settings.log = Variable("LOG", "");
  settings.ptxas = Variable("PTXAS", "");
  const std::vector<std::string> faults =
      absl::StrSplit(Variable("FAULT", ""), ';', absl::SkipEmpty());
  for (const std::string& fault : faults) {
    const std::string rest = fault.substr(fault.find(':') + 1);
    if (fault.starts_with("fail:")) {
      settings.failures.push_back(ReadFailure(rest));
    } else if (fault.starts_with("wrong:") || fault.starts_with("nan:")) {
      settings.sabotages.emplace_back(rest, fault[0] == 'w' ? Sabotage::kWrong : Sabotage::kNan);
    } else {
      Refuse(fault);
    }
  }
  return settings;
}

}  // namespace lathe::ptx
