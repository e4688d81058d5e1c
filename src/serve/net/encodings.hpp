#pragma once

#include <string>

#include "serve/net/call.hpp"

// Content encodings and percent-encoding.

namespace tilewise::serve {

/// Undoes the call's encoding, gzip or deflate. The result has the same limit as any body.
void decompress(Call& call, const RequestHandler& handler);
/// Compresses a reply if Accept-Encoding takes gzip or deflate, and that saves enough.
void compress(Reply& reply, std::string_view accepted, MemoryPool& pool);

/// Writes each byte as %XX, but for letters, digits and those that are listed.
std::string percent_encoded(std::string_view input, std::string_view safe);
std::string percent_decoded(std::string_view input);

/// Protobuf's strings and Prometheus's labels must be UTF-8. A name that is not is percent-encoded,
/// which keeps two such names apart.
std::string utf8_name(const std::string& name);

}  // namespace tilewise::serve
