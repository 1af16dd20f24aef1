// HTTP/1.1 with server-sent events. It knows nothing of models or of the APIs.
//
// Each connection has a thread, so a handler is plain code that may block, and handlers run at the
// same time as each other.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe::server {

struct HttpRequest {
  // The name is in lower case. Empty if the header is absent.
  std::string_view Header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }

  std::string method;
  std::string path;  // Percent-decoded, and without the query.
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;
};

// The answer to one request: either Send, or any number of SendEvent. It ends when the handler
// returns. Only the handler's thread may use it. Once the client is gone, writing does nothing.
class HttpResponse {
 public:
  virtual ~HttpResponse() = default;

  // Before anything is sent. It replaces an earlier one of that name.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;
  virtual void Send(int status, std::string_view body,
                    std::string_view content_type = "application/json") = 0;

  // Sends status 200 and the headers of an event stream, unless they have been sent.
  virtual void BeginEvents() = 0;
  // `data` is one line, and `name` may be empty. It begins the stream if need be.
  virtual void SendEvent(std::string_view name, std::string_view data) = 0;

  // Call it several times a second while waiting or working. It sends a comment on a stream that
  // has been silent, and returns false once the client has left or has stopped reading.
  virtual bool KeepAlive() = 0;
};

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Sees a request before its body is read. Returns false if it has answered it.
  virtual bool Admit(const HttpRequest& request, HttpResponse& response) = 0;
  virtual void Handle(const HttpRequest& request, HttpResponse& response) = 0;
  // Answers for the transport, with a status such as 400, 408 or 413. The request has what was read
  // of it, perhaps nothing.
  virtual void Refuse(const HttpRequest& request, int status, std::string_view message,
                      HttpResponse& response) = 0;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  int32_t port = 8080;  // 0 takes a free one.
  int64_t max_body_bytes = 16 << 20;
  int32_t max_connections = 256;
  // What a client gets to begin a request, to send its headers, to send each MiB of its body, and
  // to make room for a write.
  double timeout_seconds = 30;
  double ping_seconds = 5;  // The silence after which a stream gets a comment. 0 is never.
};

class HttpServer {
 public:
  // Takes the port. Connections wait until Serve.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const HttpOptions& options);
  virtual ~HttpServer() = default;

  virtual std::string url() const = 0;  // Such as "http://127.0.0.1:8080".
  virtual bool on_loopback() const = 0;

  // Returns after Drain, when the last request has been answered.
  virtual void Serve(HttpHandler& handler) = 0;
  // These are for any thread. Drain closes the port and the idle connections.
  virtual void Drain() = 0;
  // From now on, a client that would have to be waited for counts as gone.
  virtual void StopWaiting() = 0;
};

}  // namespace lathe::server
