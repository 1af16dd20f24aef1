// Decides whether a request is served, and by which endpoint.
#pragma once

#include <atomic>
#include <utility>

#include "tools/server/access.h"
#include "tools/server/http.h"

namespace lathe::server {

class Service;

class Router final : public HttpHandler {
 public:
  explicit Router(Access access) : access_(std::move(access)) {}

  // Until then, each endpoint says that the model is loading. The service must outlive the
  // requests.
  void Open(const Service& service) { service_ = &service; }

  bool Admit(const HttpRequest& request, HttpResponse& response) override;
  void Handle(const HttpRequest& request, HttpResponse& response) override;
  void Refuse(const HttpRequest& request, int status, std::string_view message,
              HttpResponse& response) override;

 private:
  const Access access_;
  std::atomic<const Service*> service_ = nullptr;
};

}  // namespace lathe::server
