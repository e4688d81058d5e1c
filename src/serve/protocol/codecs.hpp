#pragma once

#include "serve/models/infer_request.hpp"
#include "serve/net/call.hpp"

// Inference requests and responses, in each protocol.

namespace tilewise::serve {

/// What a response needs of its request, beside the outputs.
struct RequestMeta {
  std::string model;
  std::string id;
  std::vector<bool> binary;  ///< For each output that was asked for, in HTTP.
  bool are_all_binary = false;
};

/// The request has its lease, and gets all else that the body says.
RequestMeta read_http_request(const Call& call, InferRequest& request, MemoryPool& pool);
Reply write_http_response(const InferResponse& answer, const RequestMeta& meta, MemoryPool& pool);

RequestMeta read_grpc_request(const Call& call, InferRequest& request, MemoryPool& pool);
Reply write_grpc_response(const InferResponse& answer, const RequestMeta& meta, MemoryPool& pool);

inline constexpr std::string_view kJsonLengthHeader = "inference-header-content-length";

}  // namespace tilewise::serve
