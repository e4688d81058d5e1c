#pragma once

#include "serve/net/call.hpp"

// The server's side of each protocol. The gate must outlive the session.

namespace tilewise::serve {

std::shared_ptr<Session> http_session(Connection& connection, Gate& gate);
/// Unary calls over HTTP/2.
std::shared_ptr<Session> grpc_session(Connection& connection, Gate& gate);

}  // namespace tilewise::serve
