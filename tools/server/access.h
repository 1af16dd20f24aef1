// Who may use the server: API keys, and the web pages that browsers let read its answers.
#pragma once

#include <string>
#include <vector>

#include "tools/server/http.h"

namespace lathe::server {

struct Access {
  // Whether the request has one of the keys, as OpenAI's or Anthropic's clients send it.
  bool Authorizes(const HttpRequest& request) const;
  // Adds none unless the request comes from one of the origins.
  void AddCorsHeaders(const HttpRequest& request, HttpResponse& response) const;

  std::vector<std::string> keys;     // With none, every request is authorized.
  std::vector<std::string> origins;  // Such as "https://example.com", or "*" for all.
};

}  // namespace lathe::server
