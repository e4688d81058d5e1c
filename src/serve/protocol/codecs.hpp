#pragma once

#include "serve/models/inquiry.hpp"
#include "serve/net/call.hpp"

// Inference requests and responses, in each protocol.

namespace tilewise::serve {

/// What an answer needs of its request, beside the outputs.
struct Envelope {
  std::string model;
  std::string id;
  std::vector<bool> binary;  ///< For each output that was asked for, in HTTP.
  bool are_all_binary = false;
};

/// The inquiry has its lease, and gets all else that the body says.
Envelope read_http_inquiry(const Call& call, Inquiry& inquiry, MemoryPool& pool);
Reply write_http_answer(const Answer& answer, const Envelope& envelope, MemoryPool& pool);

Envelope read_grpc_inquiry(const Call& call, Inquiry& inquiry, MemoryPool& pool);
Reply write_grpc_answer(const Answer& answer, const Envelope& envelope, MemoryPool& pool);

inline constexpr std::string_view kJsonLengthHeader = "inference-header-content-length";

}  // namespace tilewise::serve
