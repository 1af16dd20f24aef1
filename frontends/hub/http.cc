#include "frontends/hub/http.h"

#include <curl/curl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr long kOk = 200;
constexpr long kPartialContent = 206;

long ResponseCode(CURL* curl) {
  long code = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  return code;
}

struct Transfer {
  CURL* curl;
  const HttpClient::Sink& sink;
  int64_t offset;
  int64_t received = 0;
  absl::Status status;

  static size_t Receive(char* data, size_t, size_t size, void* context) {
    Transfer& self = *static_cast<Transfer*>(context);
    const long code = ResponseCode(self.curl);
    if (code != kOk && code != kPartialContent) return 0;
    self.status = self.sink((code == kOk ? 0 : self.offset) + self.received, {data, size});
    self.received += static_cast<int64_t>(size);
    return self.status.ok() ? size : 0;
  }
};

absl::Status Refusal(long code) {
  const std::string answer = Cat("the server answered HTTP ", code);
  if (code == 404) return absl::NotFoundError(answer);
  if (code == 401 || code == 403) return absl::PermissionDeniedError(answer);
  if (code == 408 || code == 429 || code >= 500) return absl::UnavailableError(answer);
  return absl::UnknownError(answer);
}

}  // namespace

HttpClient::HttpClient(const HubEnvironment& environment)
    : environment_(environment), handle_(curl_easy_init(), curl_easy_cleanup) {}

absl::Status HttpClient::Get(const std::string& url, int64_t offset, long timeout_s,
                             const Sink& sink) {
  CURL* curl = handle_.get();
  if (curl == nullptr) return absl::InternalError("libcurl could not start");
  Transfer transfer{curl, sink, offset};
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lathe");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_s);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_s);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  // libcurl calls it at least once a second, even while the server is silent.
  const curl_xferinfo_callback gives_up = [](auto...) -> int { return !CheckCancelled().ok(); };
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, gives_up);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const auto set_if_any = [curl](CURLoption option, const std::string& value) {
    if (!value.empty()) curl_easy_setopt(curl, option, value.c_str());
  };
  set_if_any(CURLOPT_RANGE, offset > 0 ? Cat(offset, "-") : "");
  set_if_any(CURLOPT_CAINFO, environment_.ca_bundle);
  set_if_any(CURLOPT_CAPATH, environment_.ca_folder);
  // libcurl drops the token when a redirect changes the host, the port or the scheme.
  if (!environment_.token.empty() && url.starts_with(environment_.endpoint + "/")) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, environment_.token.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  RETURN_IF_ERROR(CheckCancelled());
  RETURN_IF_ERROR(transfer.status);
  const long code = ResponseCode(curl);
  const bool answered = result == CURLE_OK || result == CURLE_WRITE_ERROR;
  if (answered) return code == kOk || code == kPartialContent ? absl::OkStatus() : Refusal(code);
  const bool untrusted =
      result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
  return absl::UnavailableError(
      Cat(curl_easy_strerror(result),
          untrusted ? " (CURL_CA_BUNDLE names the certificates to trust)" : ""));
}

std::string HttpClient::NextPage() const {
  curl_header* header = nullptr;
  if (curl_easy_header(handle_.get(), "Link", 0, CURLH_HEADER, -1, &header) != CURLHE_OK) return "";
  const std::string_view links = header->value;  // <url>; rel="next", ...
  const size_t relation = links.find(R"(rel="next")");
  const size_t start = links.rfind('<', relation);
  if (relation == links.npos || start == links.npos) return "";
  return std::string(links.substr(start + 1, links.find('>', start) - start - 1));
}

std::string EscapeUrlPath(std::string_view path) {
  std::string escaped;
  for (const unsigned char c : path) {
    const bool plain = absl::ascii_isalnum(c) || std::string_view("/-._~").find(c) != path.npos;
    escaped += plain ? std::string(1, c) : absl::StrFormat("%%%02X", c);
  }
  return escaped;
}

}  // namespace lathe
