#include "runtime/grammar/string_formats.h"

#include <map>

#include "support/status.h"

namespace lathe::grammar {
namespace {

std::string Date() {
  const char* fourth = "(0[48]|[2468][048]|[13579][26])";
  return Cat(R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)",
             R"((0[13578]|1[02])-31)|(\d\d)", fourth, "|", fourth, "00)-02-29)");
}

std::string Duration() {
  const std::string n = R"(\d{1,4})";
  const std::string time = Cat("T(", n, "H(", n, "M(", n, "S)?)?|", n, "M(", n, "S)?|", n, "S)");
  const std::string date = Cat("(", n, "Y(", n, "M(", n, "D)?)?|", n, "M(", n, "D)?|", n, "D)");
  return Cat("P(", date, "(", time, ")?|", time, "|", n, "W)");
}

std::string Uuid(std::string_view version) {
  const char* hex = "[0-9a-fA-F]";
  return Cat(hex, "{8}-", hex, "{4}-", version, hex, "{3}-[89abAB]", hex, "{3}-", hex, "{12}");
}

// Eight groups, or at most seven around a "::".
std::string Ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    if (most == 0) return std::string();
    return Cat("(", group, "(:", group, "){", least - 1, ",", most - 1, "})");
  };
  std::string forms = Cat("(", groups(8, 8), "|::", groups(1, 7), "?");
  for (int before = 1; before <= 7; ++before) {
    forms += Cat("|", groups(before, before), "::(", groups(1, 7 - before), ")?");
  }
  return forms + ")";
}

std::map<std::string_view, std::string> AllFormats() {
  const std::string hour = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = Cat(hour, R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])", hour, ")");
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = Cat(octet, "(\\.", octet, "){3}");
  // The repeats keep a name within its 253 characters.
  const std::string label = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,23}", top = "[a-zA-Z]{2,24}";
  const std::string host = Cat("(", label, "\\.){0,4}", top);
  const std::string email = Cat(R"([\w+-](\.?[\w+-]){0,31}@()", label, "\\.){1,3}", top);
  const std::string part = R"(([\w.~!$&'()*+,;=:@/-]|%[0-9a-fA-F]{2}))";
  const std::string query = Cat("(\\?(", part, "|\\?)*)?(#(", part, "|\\?)*)?");
  const std::string uri = Cat("[a-z][a-z0-9+.-]{0,15}://(", host, "|", ipv4,
                              R"()(:([1-9]\d{0,3}|[1-5]\d{4}))?(/)", part, "*)?", query);
  const std::string reference = Cat("(", uri, "|(?!//|[^/]*:)", part, "*", query, ")");
  const std::string letter = "[A-Za-z0-9+/]";
  const std::string base64 = Cat("(", letter, "{4})*(", letter, "{2}(", letter, "|=)=)?");
  const std::string anything = "[^]*";
  return {
      {"date", Date()},
      {"time", time},
      {"date-time", Cat(Date(), "T", time)},
      {"duration", Duration()},
      {"email", email},
      {"idn-email", email},
      {"hostname", host},
      {"idn-hostname", host},
      {"ipv4", ipv4},
      {"ipv6", Ipv6()},
      {"uri", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"uuid", Uuid("[1-8]")},
      {"json-pointer", "(/([^~/]|~[01])*)*"},
      // These are pydantic's and OpenAPI's.
      {"uuid1", Uuid("1")},
      {"uuid3", Uuid("3")},
      {"uuid4", Uuid("4")},
      {"uuid5", Uuid("5")},
      {"uuid7", Uuid("7")},
      {"ipvanyaddress", Cat("(", ipv4, "|", Ipv6(), ")")},
      {"base64", base64},
      {"byte", base64},
      {"binary", anything},
      {"password", anything},
      {"path", anything},
      {"file-path", anything},
      {"directory-path", anything},
  };
}

}  // namespace

std::optional<std::string> PatternOfFormat(std::string_view format) {
  static const auto formats = AllFormats();
  const auto found = formats.find(format);
  if (found == formats.end()) return std::nullopt;
  return Cat("^", found->second, "$");
}

}  // namespace lathe::grammar
