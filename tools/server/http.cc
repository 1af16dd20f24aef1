// Beast parses. The sockets are plain ones, since Asio's blocking calls have no deadlines.
#include "tools/server/http.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <atomic>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <future>
#include <list>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "support/byte_size.h"
#include "support/status.h"
#include "tools/server/descriptor.h"

namespace lathe::server {
namespace {

namespace http = boost::beast::http;
using RequestParser = http::request_parser<http::string_body>;

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 16 << 10;
// Connections beyond the limit that are being told so. Any more wait in the kernel's backlog.
constexpr int64_t kMaxSurplus = 32;
// The most that a client is waited for only to be refused.
constexpr double kRefusalSeconds = 5;

// What the connections of one server share.
struct Shared {
  HttpOptions options;
  Latch draining;
  Latch impatient;
};

bool ShouldRetry() { return errno == EAGAIN || errno == EINTR; }

void Enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof(on));
}

// A client's socket. After the first failure it stays closed.
class Socket {
 public:
  Socket(Descriptor descriptor, const Shared& shared)
      : descriptor_(std::move(descriptor)), shared_(shared) {
    Enable(descriptor_, IPPROTO_TCP, TCP_NODELAY);  // A token should not wait for the next.
  }

  bool open() const { return descriptor_.valid(); }
  void Close() { descriptor_.Close(); }

  // Appends some bytes, unless the client leaves, the deadline passes or `stop` is set first.
  bool Read(std::string& buffer, Deadline deadline, const Latch& stop) {
    while (open() && After(0) < deadline && Wait(POLLIN, deadline, stop)) {
      char bytes[kReadBytes];
      const ssize_t count = recv(descriptor_.get(), bytes, sizeof(bytes), 0);
      if (count > 0) {
        buffer.append(bytes, count);
        return true;
      }
      if (count == 0 || !ShouldRetry()) Close();
    }
    return false;
  }

  void Write(std::string_view bytes) {
    while (open() && !bytes.empty()) {
      const ssize_t count = send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count >= 0) {
        bytes.remove_prefix(count);
      } else if (!ShouldRetry() ||
                 !Wait(POLLOUT, After(shared_.options.timeout_seconds), shared_.impatient)) {
        Close();
      }
    }
  }

  // Notices a client that has left, without taking any of its next request.
  void Probe() {
    if (!open()) return;
    char byte;
    const ssize_t count = recv(descriptor_.get(), &byte, 1, MSG_PEEK);
    if (count == 0 || (count < 0 && !ShouldRetry())) Close();
  }

  // Closing with unread input resets the connection, and the client would lose our answer.
  void CloseGently() {
    if (open()) shutdown(descriptor_.get(), SHUT_WR);
    const Deadline deadline = After(std::min(kRefusalSeconds, shared_.options.timeout_seconds));
    std::string unwanted;
    while (Read(unwanted, deadline, shared_.impatient)) unwanted.clear();
    Close();
  }

 private:
  bool Wait(int16_t events, Deadline deadline, const Latch& stop) const {
    pollfd watched[] = {{descriptor_.get(), events}, stop.watch()};
    return Poll(watched, deadline) && watched[0].revents != 0;
  }

  Descriptor descriptor_;
  const Shared& shared_;
};

class Response final : public HttpResponse {
 public:
  Response(Socket& socket, const Shared& shared) : socket_(socket), shared_(shared) {}

  void AddHeader(std::string_view name, std::string_view value) override {
    headers_[std::string(name)] = value;
  }

  void Send(int status, std::string_view body, std::string_view content_type) override {
    if (begun()) return;
    state_ = State::kSent;
    if (status != 204) {
      AddHeader("Content-Type", content_type);
      AddHeader("Content-Length", std::to_string(body.size()));
    }
    socket_.Write(Head(status).append(head_only ? std::string_view() : body));
  }

  void BeginEvents() override {
    if (begun()) return;
    state_ = State::kStreaming;
    AddHeader("Content-Type", "text/event-stream");
    AddHeader("Cache-Control", "no-cache");
    AddHeader("X-Accel-Buffering", "no");  // Or nginx would hold the events back.
    if (chunked) AddHeader("Transfer-Encoding", "chunked");
    reusable = reusable && chunked;
    socket_.Write(Head(200));
    next_ping_ = After(shared_.options.ping_seconds);
  }

  void SendEvent(std::string_view name, std::string_view data) override {
    BeginEvents();
    std::string event;
    if (!name.empty()) event.append("event: ").append(name).append("\n");
    Stream(event.append("data: ").append(data).append("\n\n"));
  }

  bool KeepAlive() override {
    socket_.Probe();
    if (shared_.options.ping_seconds > 0 && After(0) >= next_ping_) Stream(": ping\n\n");
    return socket_.open();
  }

  bool begun() const { return state_ != State::kNew; }
  // An empty chunk ends a stream.
  void Finish() { Stream(""); }

  // What the request allows.
  bool reusable = false;
  bool chunked = true;
  bool head_only = false;

 private:
  enum class State : uint8_t { kNew, kStreaming, kSent };

  std::string Head(int status) {
    reusable = reusable && !shared_.draining.is_set();
    AddHeader("Connection", reusable ? "keep-alive" : "close");
    const http::status known = http::int_to_status(status);
    std::string head =
        Cat("HTTP/1.1 ", status, " ",
            known == http::status::unknown ? "Error" : http::obsolete_reason(known), "\r\n");
    for (const auto& [name, value] : headers_) head += absl::StrCat(name, ": ", value, "\r\n");
    return head + "\r\n";
  }

  void Stream(const std::string& text) {
    if (state_ != State::kStreaming) return;
    socket_.Write(chunked ? absl::StrCat(absl::Hex(text.size()), "\r\n", text, "\r\n") : text);
    next_ping_ = After(shared_.options.ping_seconds);
  }

  Socket& socket_;
  const Shared& shared_;
  State state_ = State::kNew;
  std::map<std::string, std::string> headers_;
  Deadline next_ping_;
};

std::string PathOf(std::string target) {
  target.resize(std::min(target.find('?'), target.size()));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    if (target[i] == '%' && i + 2 < target.size() && absl::ascii_isxdigit(target[i + 1]) &&
        absl::ascii_isxdigit(target[i + 2])) {
      path += absl::HexStringToBytes(target.substr(i + 1, 2));
      i += 2;
    } else {
      path += target[i];
    }
  }
  return path;
}

HttpRequest HeadOf(const RequestParser::value_type& message) {
  HttpRequest request = {.method = std::string(message.method_string()),
                         .path = PathOf(std::string(message.target()))};
  for (const auto& field : message) {
    std::string& value = request.headers[absl::AsciiStrToLower(std::string(field.name_string()))];
    value.append(value.empty() ? "" : ", ").append(std::string(field.value()));
  }
  return request;
}

struct Refusal {
  int status;
  std::string message;
};

// One client's requests, in turn.
class Connection {
 public:
  Connection(Descriptor descriptor, const Shared& shared, HttpHandler& handler, bool surplus)
      : socket_(std::move(descriptor), shared),
        shared_(shared),
        handler_(handler),
        surplus_(surplus),
        patience_(surplus ? std::min(kRefusalSeconds, shared.options.timeout_seconds)
                          : shared.options.timeout_seconds) {}

  void Serve() {
    while (socket_.open() &&
           (!input_.empty() || socket_.Read(input_, After(patience_), shared_.draining))) {
      HttpRequest request;
      Response response(socket_, shared_);
      std::optional<Refusal> refusal;
      try {
        refusal = Answer(request, response);
      } catch (const std::exception& error) {
        if (response.begun()) return;  // A stream without its end tells the client as much.
        refusal = dynamic_cast<const std::bad_alloc*>(&error) != nullptr
                      ? Refusal{503, "the server is out of memory; try again later"}
                      : Refusal{500, Cat("the server failed on this request: ", error.what())};
      }
      if (refusal) handler_.Refuse(request, refusal->status, refusal->message, response);
      response.Finish();
      if (!response.begun() || !response.reusable) return socket_.CloseGently();
    }
  }

 private:
  std::optional<Refusal> Answer(HttpRequest& request, Response& response) {
    RequestParser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(shared_.options.max_body_bytes);
    std::optional<Refusal> refusal = Read(parser, &RequestParser::is_header_done);
    request = HeadOf(parser.get());
    response.head_only = request.method == "HEAD";
    if (!refusal) refusal = CheckHead(parser, request);
    if (refusal) return refusal;

    // An unread body would be taken for the next request.
    response.reusable = parser.is_done() && parser.keep_alive();
    response.chunked = parser.get().version() >= 11;
    if (!handler_.Admit(request, response)) return std::nullopt;
    if (!parser.is_done() && response.chunked &&
        absl::EqualsIgnoreCase(std::string(request.Header("expect")), "100-continue")) {
      socket_.Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    refusal = Read(parser, &RequestParser::is_done);
    if (refusal) return refusal;
    response.reusable = parser.keep_alive();
    request.body = std::move(parser.get().body());
    handler_.Handle(request, response);
    return std::nullopt;
  }

  std::optional<Refusal> CheckHead(const RequestParser& parser, const HttpRequest& request) const {
    if (surplus_) {
      return Refusal{503, Cat("the server has its ", shared_.options.max_connections,
                              " connections, or can start no thread for another; try again, or "
                              "raise --max-connections or the limit on processes")};
    }
    const std::string transfer(request.Header("transfer-encoding"));
    if (!transfer.empty() && !(parser.chunked() && absl::EqualsIgnoreCase(transfer, "chunked"))) {
      return Refusal{400, "the only Transfer-Encoding that the server reads is chunked"};
    }
    const std::string content(request.Header("content-encoding"));
    if (!content.empty() && !absl::EqualsIgnoreCase(content, "identity")) {
      return Refusal{415, "the request has a Content-Encoding; send it uncompressed"};
    }
    return std::nullopt;
  }

  // Feeds the parser until it is `done`. The deadline moves only with each MiB of the body, so a
  // trickle cannot hold a connection.
  std::optional<Refusal> Read(RequestParser& parser, bool (RequestParser::*done)() const) {
    const Deadline start = After(0);
    const Deadline::duration patience = After(patience_) - start;
    size_t header_bytes = 0;
    while (!(parser.*done)()) {
      boost::beast::error_code error = http::error::need_more;
      const bool in_header = !parser.is_header_done();
      const size_t used =
          input_.empty() ? 0 : parser.put(boost::asio::buffer(std::as_const(input_)), error);
      input_.erase(0, used);
      if (in_header) header_bytes += used;
      const bool starved = error == http::error::need_more;
      if (error == http::error::body_limit) {
        return Refusal{
            413, Cat("the request is larger than ", FormatBytes(shared_.options.max_body_bytes),
                     "; shorten it, or raise --max-request-size")};
      }
      // Beast limits only what it is given at once, and a chunk's header not at all.
      if (error == http::error::header_limit ||
          header_bytes + (starved ? input_.size() : 0) > kMaxHeaderBytes) {
        return Refusal{431,
                       Cat("the request's headers are larger than ", FormatBytes(kMaxHeaderBytes))};
      }
      if (error && !starved) return Refusal{400, "the request is not HTTP/1.1: " + error.message()};
      const int64_t mebibytes = std::ssize(parser.get().body()) >> 20;
      if (starved && !socket_.Read(input_, start + patience * (1 + mebibytes), shared_.impatient)) {
        return Refusal{408,
                       "the request did not arrive in time; send it faster, or raise --timeout"};
      }
    }
    return std::nullopt;
  }

  Socket socket_;
  const Shared& shared_;
  HttpHandler& handler_;
  const bool surplus_;
  const double patience_;
  std::string input_;  // Read, and not yet parsed.
};

class Listener final : public HttpServer {
 public:
  Listener(Descriptor socket, Shared shared)
      : socket_(std::move(socket)), shared_(std::move(shared)) {
    sockaddr_storage storage = {};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    getsockname(socket_.get(), address, &size);
    getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
                NI_NUMERICHOST | NI_NUMERICSERV);
    url_ = Cat("http://", storage.ss_family == AF_INET6 ? Cat("[", host, "]") : host, ":", port);
  }

  std::string url() const override { return url_; }
  bool on_loopback() const override {
    return url_.starts_with("http://127.") || url_.starts_with("http://[::1]");
  }

  void Serve(HttpHandler& handler) override {
    std::list<std::future<void>> connections;  // Destroying one waits for its thread.
    while (true) {
      pollfd watched[] = {{socket_.get(), POLLIN}, shared_.draining.watch()};
      Poll(watched, Deadline::max());
      if (watched[1].revents != 0) break;
      connections.remove_if([](const std::future<void>& connection) {
        return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
      });
      // Only a connection that ends can make room, or give back a descriptor or a thread.
      if (!Accept(handler, connections)) shared_.draining.Wait(After(0.02));
    }
    socket_.Close();
  }

  void Drain() override { shared_.draining.Set(); }
  void StopWaiting() override { shared_.impatient.Set(); }

 private:
  bool Accept(HttpHandler& handler, std::list<std::future<void>>& connections) try {
    if (std::ssize(connections) >= shared_.options.max_connections + kMaxSurplus) return false;
    Descriptor accepted(accept(socket_.get(), nullptr, nullptr));
    if (!accepted.valid()) return false;
    const auto client = std::make_shared<Descriptor>(std::move(accepted));
    const auto serve = [this, &handler, client] {
      const bool surplus = seated_.fetch_add(1) >= shared_.options.max_connections;
      if (surplus) --seated_;
      const absl::Cleanup leave = [&] { seated_ -= surplus ? 0 : 1; };
      Connection(std::move(*client), shared_, handler, surplus).Serve();
    };
    try {
      connections.push_back(std::async(std::launch::async, serve));
    } catch (const std::system_error&) {  // It has no thread of its own, and is told to come back.
      Connection(std::move(*client), shared_, handler, /*surplus=*/true).Serve();
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }

  Descriptor socket_;
  const Shared shared_;
  std::atomic<int64_t> seated_ = 0;  // The connections that are not surplus.
  std::string url_;
};

absl::StatusOr<Descriptor> Bind(const std::string& host, int32_t port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return Invalid("--host ", host, ": ", gai_strerror(error), "; give an address of this machine");
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  // Clients of "localhost" that try only one address try IPv4's.
  const addrinfo* address = found;
  while (address != nullptr && address->ai_family != AF_INET) address = address->ai_next;
  if (address == nullptr) address = found;

  Descriptor listener(socket(address->ai_family, SOCK_STREAM, 0));
  if (listener.valid()) {
    Enable(listener, SOL_SOCKET, SO_REUSEADDR);  // A restart need not wait for old connections.
    if (bind(listener.get(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0) {
      return listener;
    }
  }
  const int error = errno;
  return Invalid("cannot listen on ", host, " port ", port, ": ",
                 std::generic_category().message(error), "; choose another ",
                 error == EADDRINUSE || error == EACCES ? "--port" : "--host");
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(const HttpOptions& options) {
  ASSIGN_OR_RETURN(Descriptor socket, Bind(options.host, options.port));
  ASSIGN_OR_RETURN(Latch draining, Latch::Create());
  ASSIGN_OR_RETURN(Latch impatient, Latch::Create());
  return std::make_unique<Listener>(std::move(socket),
                                    Shared{options, std::move(draining), std::move(impatient)});
}

}  // namespace lathe::server
