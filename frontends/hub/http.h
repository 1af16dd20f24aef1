// GET requests to the Hub, through libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontends/hub/environment.h"

namespace lathe {

// Codes: NotFound for 404, PermissionDenied for 401 and 403, and Unavailable where the network or
// the server failed.
class HttpClient {
 public:
  explicit HttpClient(const HubEnvironment& environment);

  // Takes each piece of the body with its position, which restarts at 0 if the server ignores a
  // range.
  using Sink = std::function<absl::Status(int64_t position, std::string_view piece)>;

  // Streams the body from `offset` on. Only the endpoint's own host gets the token.
  absl::Status Get(const std::string& url, int64_t offset, long timeout_s, const Sink& sink);

  // Where the last answer said that its next page is, if it did.
  std::string NextPage() const;

 private:
  const HubEnvironment& environment_;
  std::unique_ptr<void, void (*)(void*)> handle_;  // Kept, so that connections are reused.
};

// Percent-encodes all but the slashes.
std::string EscapeUrlPath(std::string_view path);

}  // namespace lathe
