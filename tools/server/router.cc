#include "tools/server/router.h"

#include <optional>

#include "support/status.h"
#include "tools/server/apis.h"
#include "tools/server/service.h"

namespace lathe::server {
namespace {

struct Route {
  std::string_view method;
  void (Service::*endpoint)(const HttpRequest&, HttpResponse&) const;
  bool needs_key = true;
};

std::optional<Route> FindRoute(std::string_view path) {
  if (Apis::Serves(path)) return Route{"POST", &Service::Infer};
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  if (path == "/health") return Route{"GET", &Service::Health, false};
  if (path == "/metrics") return Route{"GET", &Service::ReportMetrics};
  if (path == "/props") return Route{"GET", &Service::Properties};
  if (path == "/models") return Route{"GET", &Service::ListModels};
  if (path.starts_with("/models/")) return Route{"GET", &Service::DescribeModel};
  return std::nullopt;
}

}  // namespace

bool Router::Admit(const HttpRequest& request, HttpResponse& response) {
  const std::optional<Route> route = FindRoute(request.path);
  if (request.method == "OPTIONS" && !access_.origins.empty()) {
    // A browser asks first, and without the key.
    access_.AddCorsHeaders(request, response);
    response.Send(204, "");
  } else if ((!route || route->needs_key) && !access_.Authorizes(request)) {
    response.AddHeader("WWW-Authenticate", "Bearer");
    Refuse(request, 401,
           "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\" or "
           "\"x-api-key: KEY\"",
           response);
  } else if (!route) {
    Refuse(request, 404,
           Cat(request.path, " is not an endpoint; try /v1/chat/completions, /v1/completions, ",
               "/v1/responses, /v1/messages or /v1/models"),
           response);
  } else if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
    response.AddHeader("Allow", route->method);
    Refuse(request, 405, Cat(request.path, " takes ", route->method, ", not ", request.method),
           response);
  } else if (service_ == nullptr) {
    Refuse(request, 503, "Loading model; try again when /health answers 200", response);
  } else {
    return true;
  }
  return false;
}

void Router::Handle(const HttpRequest& request, HttpResponse& response) {
  access_.AddCorsHeaders(request, response);
  (service_.load()->*FindRoute(request.path)->endpoint)(request, response);
}

void Router::Refuse(const HttpRequest& request, int status, std::string_view message,
                    HttpResponse& response) {
  access_.AddCorsHeaders(request, response);
  if (status == 503) response.AddHeader("Retry-After", "1");
  SendError(request, status, message, response);
}

}  // namespace lathe::server
