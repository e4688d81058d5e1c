#pragma once

#include "serve/net/call.hpp"

namespace tilewise::serve {

/// Undoes the call's encoding, gzip or deflate. The result has the same limit as any body.
void decompress(Call& call, const RequestHandler& handler);
/// Compresses a reply if Accept-Encoding takes gzip or deflate, and that saves enough.
void compress(Reply& reply, std::string_view accepted, MemoryPool& pool);

}  // namespace tilewise::serve
