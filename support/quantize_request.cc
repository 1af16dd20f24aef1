#include "support/quantize_request.h"

#include <charconv>
#include <utility>

#include "support/names.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<QuantizeRequest> QuantizeRequest::Parse(std::string_view text) {
  if (text.empty()) return QuantizeRequest();
  const std::string name = NormalizeName(text);
  const auto format = std::ranges::find(kQuantizeFormats, name, NormalizeName);
  if (format != kQuantizeFormats.end()) return QuantizeRequest{.format = std::string(*format)};

  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"kb", 1e3},
      {"mb", 1e6},     {"gb", 1e9},     {"b", 1}};
  double number = 0;
  const char* end = name.data() + name.size();
  const std::string_view unit(std::from_chars(name.data(), end, number).ptr, end);
  if (unit == "bpw" && number > 0 && number <= 32) return QuantizeRequest{.bits = number};
  for (const auto& [spelling, scale] : kUnits) {
    const double bytes = number * scale;
    if (unit != spelling || !(bytes >= 1 && bytes < 0x1p60)) continue;
    return QuantizeRequest{.bytes = static_cast<int64_t>(bytes)};
  }
  std::string formats;
  for (const std::string_view known : kQuantizeFormats) formats += Cat(known, ", ");
  return Invalid("cannot quantize to '", text, "'; use ", formats,
                 "or for a mix of formats a budget such as 4.5bpw or 900MiB");
}

}  // namespace lathe
