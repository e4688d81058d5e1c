#pragma once

#include "serve/net/call.hpp"

// The server's side of each protocol. The handler must outlive the session.

namespace tilewise::serve {

std::shared_ptr<Session> http_session(Connection& connection, RequestHandler& handler);
/// Unary calls over HTTP/2.
std::shared_ptr<Session> grpc_session(Connection& connection, RequestHandler& handler);

}  // namespace tilewise::serve
