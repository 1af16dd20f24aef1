#include "frontends/hub/environment.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "support/files.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// The first of these that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = Variable(names, fallback);
  return value.starts_with("~/") ? Variable({"HOME"}, ".") + value.substr(1) : value;
}

bool IsOn(const char* name) {
  const std::string value = absl::AsciiStrToUpper(Variable({name}));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

long Seconds(const char* name) {
  constexpr double kDay = 86400;  // libcurl refuses much longer ones.
  double seconds = 0;
  if (!absl::SimpleAtod(Variable({name}), &seconds) || !(seconds > 0)) return 10;
  return static_cast<long>(std::ceil(std::min(seconds, kDay)));
}

std::string ReadToken(const fs::path& home) {
  if (IsOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) token = ReadFile(PathVariable({"HF_TOKEN_PATH"}, home / "token")).value_or("");
  std::erase_if(token, [](char c) { return !absl::ascii_isgraph(c); });
  return token;
}

}  // namespace

HubEnvironment HubEnvironment::Read() {
  const fs::path home =
      PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  HubEnvironment environment{
      .cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .token = ReadToken(home),
      .ca_bundle = Variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}),
      .ca_folder = Variable({"SSL_CERT_DIR"}),
      .listing_timeout_s = Seconds("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout_s = Seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
  while (environment.endpoint.ends_with('/')) environment.endpoint.pop_back();
  const char* offline =
      Variable({"HF_HUB_OFFLINE"}).empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  if (IsOn(offline)) environment.offline_variable = offline;
  return environment;
}

}  // namespace lathe
