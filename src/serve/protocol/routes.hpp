#pragma once

#include "serve/models/infer_request.hpp"
#include "serve/net/call.hpp"
#include "serve/protocol/service.hpp"

namespace tilewise::serve {

// Inference requests and responses, in each protocol.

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

/// Says where a call is answered. `open`, which needs no token, and `quick` run on the event loop,
/// `query` on a helper thread, and `change` on the loader's, in order with other loads and unloads.
enum class RouteKind {
  unauthenticated,
  on_event_loop,
  on_helper_thread,
  on_loader_thread,
  inference
};

/// What the two protocols do alike.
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

  /// The body of a refusal.
  virtual Reply explain(const StatusError& refusal) const = 0;

  /// Refuses a caller without the token, or for whom there is no room.
  void authorize(const Call& call) const;
  static void check_connection_limit(const Call& call);
  /// `is_text` tells that the values are slow to read.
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

/// What a request to load a model may not bring.
void refuse_uploaded_model(bool has_parameters);

}  // namespace tilewise::serve
