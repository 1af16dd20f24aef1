// Failures, in each API's shape.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "support/json.h"
#include "tools/server/http.h"

namespace lathe::server {

// Bad input, whose message starts with the field at fault, such as "messages[2].role".
absl::Status InvalidField(std::string_view field, std::string_view cause);

struct ApiError {
  // Of a request that was not taken, and of one that was.
  static ApiError Refusal(const absl::Status& status);
  static ApiError Failure(const absl::Status& status);

  Json ForOpenAi() const;
  Json ForAnthropic() const;
  void Send(const HttpRequest& request, HttpResponse& response) const;

  int status = 500;
  std::string message;
  std::string field;
  std::string code;  // OpenAI's, where clients act on it.
};

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Json& value);

}  // namespace lathe::server
