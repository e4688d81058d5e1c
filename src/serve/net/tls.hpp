#pragma once

#include <boost/asio/ssl/context.hpp>

#include "serve/net/event_loop.hpp"

namespace tilewise::serve {

using TlsContext = std::shared_ptr<boost::asio::ssl::context>;

// These fail, naming the flag, if a certificate or a key cannot be used.
TlsContext server_context(const Endpoint::Tls& tls);
TlsContext client_context(const Endpoint& endpoint);

}  // namespace tilewise::serve
