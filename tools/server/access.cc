#include "tools/server/access.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace lathe::server {
namespace {

// The time taken does not depend on where they differ. `key` is not empty.
bool SameKey(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string BearerToken(const HttpRequest& request) {
  const std::string header(request.Header("authorization"));
  if (!absl::StartsWithIgnoreCase(header, "bearer ")) return "";
  return std::string(absl::StripAsciiWhitespace(header.substr(header.find(' '))));
}

}  // namespace

bool Access::Authorizes(const HttpRequest& request) const {
  const std::string bearer = BearerToken(request);
  return keys.empty() || std::ranges::any_of(keys, [&](const std::string& key) {
           return SameKey(bearer, key) || SameKey(request.Header("x-api-key"), key);
         });
}

void Access::AddCorsHeaders(const HttpRequest& request, HttpResponse& response) const {
  if (origins.empty()) return;
  response.AddHeader("Vary", "Origin");
  const std::string origin(request.Header("origin"));
  const auto allowed = std::ranges::find_if(origins, [&](const std::string& listed) {
    return listed == "*" || absl::EqualsIgnoreCase(listed, origin);
  });
  if (origin.empty() || allowed == origins.end()) return;
  response.AddHeader("Access-Control-Allow-Origin", *allowed == "*" ? *allowed : origin);
  if (request.method != "OPTIONS") return;
  response.AddHeader("Access-Control-Allow-Methods", "GET, POST");
  response.AddHeader("Access-Control-Max-Age", "600");
  // The official clients send headers of their own, and "*" would not cover Authorization.
  const std::string_view headers = request.Header("access-control-request-headers");
  if (!headers.empty()) response.AddHeader("Access-Control-Allow-Headers", headers);
}

}  // namespace lathe::server
