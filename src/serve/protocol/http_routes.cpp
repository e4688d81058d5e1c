#include <google/protobuf/util/json_util.h>

#include "base/parse.hpp"
#include "serve/net/encodings.hpp"
#include "serve/protocol/json_values.hpp"
#include "serve/protocol/routes.hpp"
#include "serve/protocol/service.hpp"

namespace tilewise::serve {
namespace {

constexpr Index kMostSmallBodyBytes = 8 * kKiB;

constexpr std::string_view kStatusPage =
#include "status_page.inc"
    ;
// The page makes no element from text, so its own script is all that can run.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src blob: "
    "data:; connect-src 'self'; frame-ancestors 'none'";

Reply reply_of(std::string body, const char* type, Status status = Status::ok) {
  return {status, std::move(body), {}, {{"content-type", type}}};
}
Reply reply_of(const Json& json, Status status = Status::ok) {
  return reply_of(to_text(json), "application/json", status);
}

// Protobuf's JSON has these 64-bit integers as strings, and the inference protocol as numbers.
constexpr std::string_view kInt64Keys[] = {"shape",
                                           "dims",
                                           "count",
                                           "ns",
                                           "batch_size",
                                           "last_inference",
                                           "inference_count",
                                           "execution_count",
                                           "max_queue_delay_microseconds",
                                           "default_priority_level"};

Json json_of(const google::protobuf::Message& message) {
  std::string json;
  const google::protobuf::util::JsonPrintOptions options = {
      .always_print_fields_with_no_presence = true, .preserve_proto_field_names = true};
  ensure(google::protobuf::util::MessageToJsonString(message, &json, options).ok(),
         "a message has a JSON form");
  std::string key;
  return Json::parse(json, [&](int, Json::parse_event_t event, Json& value) {
    if (event == Json::parse_event_t::key) key = value.get<std::string>();
    if (event == Json::parse_event_t::value && value.is_string() &&
        std::ranges::count(kInt64Keys, key) > 0)
      value = Json::parse(value.get<std::string>());
    return true;
  });
}

// What a route's pattern found in a path.
struct RouteMatch {
  Repository& models() const { return service.repository; }
  Repository::Model model() const { return models().find(name, version); }
  Json body() const { return parse_object(call.body, kMostSmallBodyBytes); }
  JobQueue& jobs() const {
    if (service.jobs == nullptr)
      refuse(Status::not_found, "this server takes no jobs; start it with --data-root");
    return *service.jobs;
  }

  Service& service;
  MemoryPool& pool;
  const Call& call;
  std::string name;
  std::string version;
  std::string rest;
};

Reply readiness(bool is_ready, const char* otherwise) {
  if (!is_ready) refuse(Status::malformed, "{}", otherwise);  // The protocol wants a 4xx.
  return reply_of(Json{{"ready", true}});
}

Reply download(const std::filesystem::path& path) {
  Reply reply = reply_of("", path.extension() == ".png" ? "image/png" : "application/octet-stream");
  reply.file = File::open(path);
  reply.headers.emplace_back(
      "content-disposition",
      "attachment; filename*=UTF-8''" + percent_encoded(path.filename().string(), ".-_"));
  return reply;
}

// The list is built as text, which is far smaller than a JSON tree of all jobs.
Reply list_jobs(const RouteMatch& match) {
  Reply reply = reply_of(R"({"jobs":[)", "application/json");
  reply.lease = Lease(match.pool);
  match.jobs().list(JobQueue::kMaxJobs, [&](const Json& job) {
    const std::string words = (reply.body.ends_with('[') ? "" : ",") + to_text(job);
    reply.lease.add(2 * std::ssize(words));  // A string doubles as it grows.
    reply.body += words;
  });
  reply.body += "]}";
  return reply;
}

// A caller who is refused will try again, so the job must not run then.
Reply submit_job(const RouteMatch& match) {
  Reply reply;
  match.jobs().submit(match.body(), [&](const Json& job) {
    reply = reply_of(job, Status::accepted);
    reply.lease = Lease(match.pool, std::ssize(reply.body));
  });
  return reply;
}

struct Route {
  std::string_view method;
  /// "*" is a name, "@" a model's name and perhaps "versions/N", and "**" all that is left.
  std::string_view pattern;
  RouteKind kind;
  Reply (*answer)(const RouteMatch&);
};

constexpr Route kRoutes[] = {
    {"POST", "v2/models/@/infer", RouteKind::inference, nullptr},
    {"GET", "v2/health/live", RouteKind::unauthenticated,
     [](const RouteMatch&) { return reply_of(Json{{"live", true}}); }},
    {"GET", "v2/health/ready", RouteKind::unauthenticated,
     [](const RouteMatch& v) {
       return readiness(v.models().are_all_ready(),
                        v.models().has_loaded()
                            ? "a model cannot be loaded; see the repository's index"
                            : "the models are loading");
     }},
    {"GET", "v2", RouteKind::on_helper_thread,
     [](const RouteMatch&) { return reply_of(json_of(server_metadata())); }},
    {"GET", "v2/models/stats", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(json_of(statistics_of(v.models(), "", ""))); }},
    {"GET", "v2/models/@", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(json_of(metadata_of(v.models(), *v.model()))); }},
    {"GET", "v2/models/@/ready", RouteKind::on_event_loop,
     [](const RouteMatch& v) {
       return reply_of(Json{{"name", v.model()->name}, {"ready", true}});
     }},
    {"GET", "v2/models/@/config", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(json_of(config_of(*v.model()))); }},
    {"GET", "v2/models/@/stats", RouteKind::on_helper_thread,
     [](const RouteMatch& v) {
       return reply_of(json_of(statistics_of(v.models(), v.name, v.version)));
     }},
    {"POST", "v2/repository/index", RouteKind::on_helper_thread,
     [](const RouteMatch& v) {
       return reply_of(json_of(index_of(v.models(), member(v.body(), "ready") == true))["models"]);
     }},
    {"POST", "v2/repository/models/*/load", RouteKind::on_loader_thread,
     [](const RouteMatch& v) {
       refuse_uploaded_model(!member(v.body(), "parameters").empty());
       v.models().load(v.name);
       return reply_of(Json::object());
     }},
    {"POST", "v2/repository/models/*/unload", RouteKind::on_loader_thread,
     [](const RouteMatch& v) {
       v.models().unload(v.name);
       return reply_of(Json::object());
     }},
    {"GET", "metrics", RouteKind::on_helper_thread,
     [](const RouteMatch& v) {
       return reply_of(metrics_of(v.service), "text/plain; version=0.0.4; charset=utf-8");
     }},
    {"GET", "", RouteKind::unauthenticated,
     [](const RouteMatch&) {
       Reply reply = reply_of(std::string(kStatusPage), "text/html; charset=utf-8");
       reply.headers.emplace_back("content-security-policy", kPagePolicy);
       return reply;
     }},
    {"GET", "tilewise/v1/status", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(status_of(v.service)); }},
    {"GET", "tilewise/v1/jobs", RouteKind::on_helper_thread, list_jobs},
    {"POST", "tilewise/v1/jobs", RouteKind::on_helper_thread, submit_job},
    {"GET", "tilewise/v1/jobs/*", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(v.jobs().describe(v.name)); }},
    {"DELETE", "tilewise/v1/jobs/*", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(v.jobs().remove(v.name)); }},
    {"POST", "tilewise/v1/jobs/*/cancel", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return reply_of(v.jobs().cancel(v.name)); }},
    {"GET", "tilewise/v1/jobs/*/preview", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return download(v.jobs().file_of(v.name, JobFile::preview)); }},
    {"GET", "tilewise/v1/jobs/*/outlines", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return download(v.jobs().file_of(v.name, JobFile::outlines)); }},
    {"GET", "tilewise/v1/jobs/*/table", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return download(v.jobs().file_of(v.name, JobFile::table)); }},
    {"GET", "tilewise/v1/jobs/*/sidecar", RouteKind::on_helper_thread,
     [](const RouteMatch& v) { return download(v.jobs().file_of(v.name, JobFile::sidecar)); }},
    {"GET", "tilewise/v1/jobs/*/result/**", RouteKind::on_helper_thread, [](const RouteMatch& v) {
       return download(v.jobs().file_of(v.name, JobFile::result, v.rest));
     }}};

bool matches(std::string_view pattern, std::span<const std::string> path, RouteMatch& match) {
  const auto take = [&] { return std::exchange(path, path.subspan(1)).front(); };
  for (const std::string_view part :
       pattern.empty() ? std::vector<std::string_view>() : split(pattern, '/')) {
    if (part == "**") {
      match.rest = join(path, "/");
      return true;
    }
    if (path.empty()) return false;
    if (part == "*" || part == "@")
      match.name = utf8_name(take());
    else if (part != take())
      return false;
    if (part == "@" && path.size() > 1 && path.front() == "versions")
      match.version = (take(), take());
  }
  return path.empty();
}

std::pair<const Route&, RouteMatch> find_route(Service& service, MemoryPool& pool,
                                               const Call& call) {
  const RequestHeader& head = call.header;
  std::vector<std::string> path;
  for (const std::string_view part :
       split(std::string_view(head.path).substr(0, head.path.find('?')), '/')) {
    if (!part.empty()) path.push_back(percent_decoded(part));
  }
  const Route* other = nullptr;
  for (const Route& route : kRoutes) {
    RouteMatch match = {service, pool, call};
    if (!matches(route.pattern, path, match)) continue;
    if (route.method == head.method) return {route, match};
    other = &route;
  }
  if (other != nullptr)
    refuse(Status::wrong_method, "{} does not take {}; use {}", head.path, head.method,
           other->method);
  refuse(Status::not_found, "there is nothing at {}", head.path);
}

class HttpRoutes final : public Routes {
 public:
  using Routes::Routes;

  void admit(const Call& call) override {
    service_.authenticator.check_origin(call.header);
    if (find_route(service_, pool, call).first.kind != RouteKind::unauthenticated) authorize(call);
  }

  void handle(const CallPtr& call) override {
    const auto [route, match] = find_route(service_, pool, *call);
    if (route.kind == RouteKind::inference)
      return infer(call, {read_http_request, write_http_response},
                   call->header[kJsonLengthHeader].empty(), match.name, match.version);
    respond(call, route.kind, [answer = route.answer, match] { return answer(match); });
  }

 private:
  Reply explain(const StatusError& refusal) const override {
    constexpr size_t kLongest = 2000;  // It may quote the request.
    Reply reply =
        reply_of(Json{{"error", std::string(refusal.what()).substr(0, kLongest)}}, refusal.status);
    if (refusal.status == Status::unauthenticated)
      reply.headers.emplace_back("www-authenticate", "Bearer");
    if (refusal.status == Status::too_many || refusal.status == Status::unavailable)
      reply.headers.emplace_back("retry-after", "1");
    return reply;
  }
};

}  // namespace

std::unique_ptr<RequestHandler> http_routes(Service& service, const RequestHandler::Parts& parts) {
  return std::make_unique<HttpRoutes>(service, parts);
}

}  // namespace tilewise::serve
