#pragma once

#include "serve/models/infer_request.hpp"
#include "serve/net/call.hpp"
#include "serve/protocol/service.hpp"

namespace tilewise::serve {

// Inference requests and responses, in each protocol.

/// The fields of a request that are needed to encode its response.
struct RequestMeta {
  std::string model;
  std::string id;
  std::vector<bool> binary;  ///< In HTTP, whether each requested output is sent as binary.
  bool are_all_binary = false;
};

/// Decodes the call's body into `request`, whose `lease` on the memory pool must already be set.
RequestMeta read_http_request(const Call& call, InferRequest& request, MemoryPool& pool);
Reply write_http_response(const InferResponse& answer, const RequestMeta& meta, MemoryPool& pool);

RequestMeta read_grpc_request(const Call& call, InferRequest& request, MemoryPool& pool);
Reply write_grpc_response(const InferResponse& answer, const RequestMeta& meta, MemoryPool& pool);

inline constexpr std::string_view kJsonLengthHeader = "inference-header-content-length";

/// Says which thread answers a call. `unauthenticated` routes need no token, and run on the event
/// loop. The loader thread runs model loads and unloads in order.
enum class RouteKind {
  unauthenticated,
  on_event_loop,
  on_helper_thread,
  on_loader_thread,
  inference
};

/// The request handling that HTTP and gRPC share.
class Routes : public RequestHandler {
 public:
  using CallPtr = std::shared_ptr<Call>;

  Routes(Service& service, const RequestHandler::Parts& parts)
      : RequestHandler(parts), service_(service) {}

  Reply reply_to(const StatusError& refusal) const final;

 protected:
  struct Codec {
    RequestMeta (*read)(const Call&, InferRequest&, MemoryPool&);
    Reply (*write)(const InferResponse&, const RequestMeta&, MemoryPool&);
  };

  /// Formats an error as this protocol's reply.
  virtual Reply explain(const StatusError& refusal) const = 0;

  /// Refuses a call that lacks the bearer token, or whose connection is over the limit.
  void authorize(const Call& call) const;
  static void check_connection_limit(const Call& call);
  /// Decodes and submits an inference request. `is_text` means JSON tensors, which parse slowly.
  void infer(const CallPtr& call, const Codec& codec, bool is_text, std::string model,
             std::string version);
  /// Answers with what `make` returns or throws. Off the event loop, the body is decompressed
  /// first.
  void respond(const CallPtr& call, RouteKind kind, std::function<Reply()> make);

  Service& service_;

 private:
  void run(bool is_slow, std::function<void()> work);
  std::function<void()> reply_task(const CallPtr& call, std::function<Reply()> make);
  void deliver(const CallPtr& call, const Codec& codec, const RequestMeta& meta, Outcome outcome);
};

std::unique_ptr<RequestHandler> http_routes(Service& service, const RequestHandler::Parts& parts);
std::unique_ptr<RequestHandler> grpc_routes(Service& service, const RequestHandler::Parts& parts);

/// Throws if a load request has parameters, as uploading a config or files is not supported.
void refuse_uploaded_model(bool has_parameters);

}  // namespace tilewise::serve
