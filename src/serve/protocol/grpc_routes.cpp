#include "serve/protocol/routes.hpp"
#include "serve/protocol/service.hpp"

namespace tilewise::serve {
namespace {

constexpr std::string_view kGrpcService = "/inference.GRPCInferenceService/";
constexpr std::string_view kHealthCheck = "/grpc.health.v1.Health/Check";
constexpr std::string_view kHealthWatch = "/grpc.health.v1.Health/Watch";

template <class Message>
Message parsed(const std::string& body) {
  constexpr Index kMostBytes = 16 * kKiB;
  if (std::ssize(body) > kMostBytes)
    refuse(Status::too_large, "the request is over the limit of {} for its kind",
           format_bytes(kMostBytes));
  Message message;
  if (!message.ParseFromString(body)) throw UsageError("the message is not valid");
  return message;
}

std::string health(bool is_well) {
  inference::Health response;
  response.set_is_well(is_well);
  return response.SerializeAsString();
}

// The empty name stands for the whole server.
bool is_our_service(std::string_view name) {
  return name.empty() || text("/{}/", name) == kGrpcService;
}

std::string serving_status(bool is_known, bool is_serving) {
  using Response = inference::HealthCheckResponse;
  Response response;
  response.set_status(!is_known    ? Response::SERVICE_UNKNOWN
                      : is_serving ? Response::SERVING
                                   : Response::NOT_SERVING);
  return response.SerializeAsString();
}

Reply check_health(const Repository& models, const Call& call) {
  const std::string service = parsed<inference::HealthCheckRequest>(call.body).service();
  const bool is_known = is_our_service(service);
  Reply reply = {.body = serving_status(is_known, models.are_all_ready())};
  if (call.header.path == kHealthWatch) {
    reply.watch = [&models, is_known](bool is_stopping) {
      return serving_status(is_known, !is_stopping && models.are_all_ready());
    };
  } else if (!is_known) {
    refuse(Status::not_found, "there is no service '{}'; leave the name empty", service);
  }
  return reply;
}

Repository::Model model_in(const Repository& repository, const std::string& body) {
  const auto request = parsed<inference::ModelRequest>(body);
  return repository.find(request.name(), request.version());
}

struct Procedure {
  std::string_view name;
  RouteKind kind;
  std::string (*answer)(Repository&, const std::string& body);
};

constexpr Procedure kProcedures[] = {
    {"ModelInfer", RouteKind::inference, nullptr},
    {"ServerLive", RouteKind::unauthenticated,
     [](Repository&, const std::string&) { return health(true); }},
    {"ServerReady", RouteKind::unauthenticated,
     [](Repository& models, const std::string&) { return health(models.are_all_ready()); }},
    {"ServerMetadata", RouteKind::on_helper_thread,
     [](Repository&, const std::string&) { return server_metadata().SerializeAsString(); }},
    {"ModelReady", RouteKind::on_event_loop,
     [](Repository& models, const std::string& body) {
       const auto request = parsed<inference::ModelRequest>(body);
       return health(is_ready(models, request.name(), request.version()));
     }},
    {"ModelMetadata", RouteKind::on_helper_thread,
     [](Repository& models, const std::string& body) {
       return metadata_of(models, *model_in(models, body)).SerializeAsString();
     }},
    {"ModelConfig", RouteKind::on_helper_thread,
     [](Repository& models, const std::string& body) {
       inference::ConfigResponse response;
       *response.mutable_config() = config_of(*model_in(models, body));
       return response.SerializeAsString();
     }},
    {"ModelStatistics", RouteKind::on_helper_thread,
     [](Repository& models, const std::string& body) {
       const auto request = parsed<inference::ModelRequest>(body);
       return statistics_of(models, request.name(), request.version()).SerializeAsString();
     }},
    {"RepositoryIndex", RouteKind::on_helper_thread,
     [](Repository& models, const std::string& body) {
       return index_of(models, parsed<inference::IndexRequest>(body).ready()).SerializeAsString();
     }},
    {"RepositoryModelLoad", RouteKind::on_loader_thread,
     [](Repository& models, const std::string& body) {
       const auto request = parsed<inference::RepositoryRequest>(body);
       refuse_uploaded_model(!request.parameters().empty());
       models.load(request.model_name());
       return std::string();
     }},
    {"RepositoryModelUnload", RouteKind::on_loader_thread,
     [](Repository& models, const std::string& body) {
       models.unload(parsed<inference::RepositoryRequest>(body).model_name());
       return std::string();
     }}};

const Procedure& procedure_at(std::string_view path) {
  const auto* found = std::ranges::find(
      kProcedures, path.starts_with(kGrpcService) ? path.substr(kGrpcService.size()) : "",
      &Procedure::name);
  if (found == std::end(kProcedures)) refuse(Status::unimplemented, "{} is not supported", path);
  return *found;
}

class GrpcRoutes final : public Routes {
 public:
  using Routes::Routes;

  void admit(const Call& call) override {
    // A watch may last for ever, so it cannot have one of the connections that are kept for probes.
    if (call.header.path == kHealthWatch) return check_connection_limit(call);
    if (call.header.path == kHealthCheck) return;
    if (procedure_at(call.header.path).kind != RouteKind::unauthenticated) authorize(call);
  }

  void handle(const CallPtr& call) override {
    // The event loop does not decompress.
    const RouteKind quickest =
        call->encoding.empty() ? RouteKind::on_event_loop : RouteKind::on_helper_thread;
    if (call->header.path == kHealthCheck || call->header.path == kHealthWatch)
      return respond(call, quickest,
                     [this, call] { return check_health(service_.repository, *call); });
    const Procedure& procedure = procedure_at(call->header.path);
    // This header belongs to HTTP, and not to gRPC.
    std::erase_if(call->header.headers,
                  [](const auto& header) { return header.first == "accept-encoding"; });
    if (procedure.kind == RouteKind::inference)
      return infer(call, {read_grpc_request, write_grpc_response}, false, "", "");
    respond(call, std::max(procedure.kind, quickest), [this, call, &procedure] {
      return Reply{.body = procedure.answer(service_.repository, call->body)};
    });
  }

 private:
  Reply explain(const StatusError& refusal) const override {
    return {refusal.status, refusal.what()};
  }
};

}  // namespace

std::unique_ptr<RequestHandler> grpc_routes(Service& service, const RequestHandler::Parts& parts) {
  return std::make_unique<GrpcRoutes>(service, parts);
}

}  // namespace tilewise::serve
