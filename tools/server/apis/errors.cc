#include "tools/server/apis/errors.h"

#include <nlohmann/json.hpp>

#include "absl/strings/cord.h"
#include "support/status.h"
#include "tools/server/apis.h"

namespace lathe::server {
namespace {

constexpr const char* kFieldPayload = "lathe/field";

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

const char* AnthropicType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

absl::Status InvalidField(std::string_view field, std::string_view cause) {
  absl::Status status = Invalid(field, " ", cause);
  status.SetPayload(kFieldPayload, absl::Cord(absl::string_view(field.data(), field.size())));
  return status;
}

ApiError ApiError::Refusal(const absl::Status& status) {
  ApiError error = Failure(status);
  if (absl::IsFailedPrecondition(status)) error.status = 400;
  if (absl::IsResourceExhausted(status)) {
    error.status = 429;
    error.code = "rate_limit_exceeded";
  }
  if (absl::IsOutOfRange(status)) {
    error.status = 400;
    error.code = "context_length_exceeded";
  }
  return error;
}

ApiError ApiError::Failure(const absl::Status& status) {
  ApiError error = {.message = std::string(status.message())};
  if (absl::IsInvalidArgument(status)) error.status = 400;
  if (absl::IsUnavailable(status) || absl::IsResourceExhausted(status)) error.status = 503;
  if (const auto field = status.GetPayload(kFieldPayload)) error.field = std::string(*field);
  return error;
}

Json ApiError::ForOpenAi() const {
  const char* type = status < 500 ? "invalid_request_error" : "server_error";
  return {{"error",
           {{"message", message},
            {"type", status == 429 ? "rate_limit_error" : type},
            {"param", OrNull(field)},
            {"code", OrNull(code)}}}};
}

Json ApiError::ForAnthropic() const {
  return {{"type", "error"}, {"error", {{"type", AnthropicType(status)}, {"message", message}}}};
}

void ApiError::Send(const HttpRequest& request, HttpResponse& response) const {
  response.Send(status, Dump(SpeaksAnthropic(request) ? ForAnthropic() : ForOpenAi()));
}

std::string Dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool SpeaksAnthropic(const HttpRequest& request) {
  if (request.path.starts_with("/v1/messages")) return true;
  return !Apis::Serves(request.path) && !request.Header("anthropic-version").empty();
}

void SendError(const HttpRequest& request, int status, std::string_view message,
               HttpResponse& response) {
  const ApiError error = {.status = status,
                          .message = std::string(message),
                          .code = status == 401 ? "invalid_api_key" : ""};
  error.Send(request, response);
}

}  // namespace lathe::server
