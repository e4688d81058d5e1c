#pragma once

#include <string>

#include "serve/net/call.hpp"

// Content encodings and percent-encoding.

namespace tilewise::serve {

/// Decompresses a gzip or deflate body. The result has the same size limit as any body.
void decompress(Call& call, const RequestHandler& handler);
/// Compresses a reply if Accept-Encoding takes gzip or deflate, and that saves enough.
void compress(Reply& reply, std::string_view accepted, MemoryPool& pool);

/// Writes each byte as %XX, but for letters, digits and the characters in `safe`.
std::string percent_encoded(std::string_view input, std::string_view safe);
std::string percent_decoded(std::string_view input);

/// Protobuf's strings and Prometheus's labels must be UTF-8. A name that is not is percent-encoded,
/// so that distinct names stay distinct.
std::string utf8_name(const std::string& name);

}  // namespace tilewise::serve
