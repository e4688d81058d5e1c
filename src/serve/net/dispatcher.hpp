#pragma once

#include "serve/net/call.hpp"

namespace tilewise::serve {

/// Hands a session's calls to its handler, and brings their replies back to the event loop's
/// thread.
class Dispatcher {
 public:
  Dispatcher(Session& session, Connection& connection, RequestHandler& handler)
      : session_(session), connection_(connection), handler_(handler) {}

  /// `take` gets the reply or the refusal, if the connection is still open then.
  void dispatch(const std::shared_ptr<Call>& call, std::function<void(Reply)> take);
  /// Whether a call was dropped, as there was no memory to refuse it or to bring its reply. Closing
  /// the connection is then the only way to tell the caller.
  bool has_lost_a_call() const { return *has_lost_; }

 private:
  Session& session_;
  Connection& connection_;
  RequestHandler& handler_;
  std::shared_ptr<std::atomic<bool>> has_lost_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace tilewise::serve
