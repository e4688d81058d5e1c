#pragma once

#include "commands/service_options.hpp"
#include "serve/net/call.hpp"

namespace tilewise::serve {

/// Returns the token in the file, or else $TILEWISE_TOKEN. It may be empty.
std::string bearer_token(const Credentials& credentials);

/// Checks each request's bearer token and origin.
class Authenticator {
 public:
  /// Fails if the options would leave the server open to others by accident.
  Authenticator(const ServeOptions& options, const Credentials& credentials);

  void check_token(const RequestHeader& header) const;
  /// Without a token, refuses cross-origin requests, and on loopback a foreign Host (DNS
  /// rebinding).
  void check_origin(const RequestHeader& header) const;

 private:
  std::string token_;
  std::string host_;
  bool is_loopback_;
};

}  // namespace tilewise::serve
