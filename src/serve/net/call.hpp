#pragma once

#include <stop_token>

#include "platform/file.hpp"
#include "serve/net/event_loop.hpp"
#include "serve/status.hpp"

// A request and its reply, in a form common to HTTP and gRPC. A session is the protocol state of
// one connection. A `Lease` counts a buffer's bytes against a memory pool while it lives.

namespace tilewise::serve {

inline constexpr Index kMaxHeaderBytes = 16 * kKiB;

/// Names are in lower case.
using Headers = std::vector<std::pair<std::string, std::string>>;

struct RequestHeader {
  /// Returns a header's value, or "" if it is missing.
  std::string_view operator[](std::string_view name) const {
    const auto found = std::ranges::find(headers, name, &Headers::value_type::first);
    return found != headers.end() ? found->second : std::string_view();
  }

  std::string method;
  std::string path;
  Headers headers;
};

struct Reply {
  Status status = Status::ok;
  std::string body;  ///< In gRPC, the message, or else the reason for the status.
  Lease lease;
  Headers headers;
  std::optional<File> file;  ///< In HTTP, a file to send as the body.
  /// If set, the gRPC reply is a server stream. It is polled on the event loop's thread, and its
  /// message is sent whenever that differs from the last. The stream ends when the server stops.
  std::function<std::string(bool is_stopping)> watch;
};

struct Call {
  RequestHeader header;
  std::string body;
  std::string encoding;  ///< How the body is compressed, if it is.
  Lease lease;
  std::stop_token disconnected;  ///< It is signalled when the client disconnects.
  bool is_over_limit = false;    ///< Whether its connection exceeds the connection limit.
  /// Sends the reply. Any thread may call this, once. It does not throw.
  std::function<void(Reply)> answer;
};

/// Receives the calls of sessions, on the event loop's thread.
class RequestHandler {
 public:
  struct Limits {
    Index max_body_bytes;
    double timeout;  ///< In seconds.
  };

  struct Parts {
    EventLoop& loop;
    MemoryPool& pool;
    Limits limits;
  };

  explicit RequestHandler(const Parts& parts)
      : loop(parts.loop), pool(parts.pool), limits(parts.limits) {}
  virtual ~RequestHandler() = default;

  /// Checks the headers before the body is read, and throws a StatusError to reject the call.
  virtual void admit(const Call& call) = 0;
  /// Must call `call->answer`, or throw.
  virtual void handle(const std::shared_ptr<Call>& call) = 0;
  virtual Reply reply_to(const StatusError& error) const = 0;

  /// Answers with the exception that is being handled, if there is memory for that.
  void reply_with_current_exception(Call& call) const {
    unless_out_of_memory([&] { call.answer(reply_to(StatusError::from_current_exception())); });
  }
  /// Refuses a body of this size if it is past the limit.
  void check_size(std::uint64_t bytes) const {
    if (std::cmp_less_equal(bytes, limits.max_body_bytes)) return;
    refuse(Status::too_large,
           "the request is over the limit of {} ({} bytes); raise --max-request and --memory, or "
           "submit a job",
           format_bytes(limits.max_body_bytes), limits.max_body_bytes);
  }
  StatusError timeout_error() const {
    return {
        Status::too_slow,
        text("the request did not arrive within {} s; send it faster, or raise --client-timeout",
             limits.timeout)};
  }

  EventLoop& loop;
  MemoryPool& pool;
  const Limits limits;
};

/// Appends to a call's body, and charges the bytes to its lease.
inline void append_to_body(Call& call, std::string_view bytes) {
  const size_t size = call.body.size() + bytes.size();
  // While a string reallocates, its old and new buffers both exist.
  call.lease.admit(static_cast<Index>(size > call.body.capacity() ? size : bytes.size()));
  call.body += bytes;
  call.lease.shrink_to(static_cast<Index>(size));
}

/// Makes the server's side of an HTTP/1 connection. The handler must outlive the session.
std::shared_ptr<ProtocolHandler> http_session(Connection& connection, RequestHandler& handler);
/// Makes the server's side of a connection for unary gRPC calls over HTTP/2, in the same way.
std::shared_ptr<ProtocolHandler> grpc_session(Connection& connection, RequestHandler& handler);

/// Hands a session's calls to its handler, and brings their replies back to the event loop's
/// thread.
class Dispatcher {
 public:
  Dispatcher(ProtocolHandler& session, Connection& connection, RequestHandler& handler)
      : session_(session), connection_(connection), handler_(handler) {}

  /// `take` gets the reply or the refusal, if the connection is still open then.
  void dispatch(const std::shared_ptr<Call>& call, std::function<void(Reply)> take);
  /// Whether a call was dropped, as there was no memory to deliver its reply or error. Closing the
  /// connection is then the only way to tell the caller.
  bool has_lost_a_call() const { return *has_lost_; }

 private:
  ProtocolHandler& session_;
  Connection& connection_;
  RequestHandler& handler_;
  std::shared_ptr<std::atomic<bool>> has_lost_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace tilewise::serve
