#include "serve/load/generator.hpp"

#include <deque>
#include <random>

#include "base/parse.hpp"
#include "commands/service_options.hpp"
#include "io/text/json.hpp"
#include "pipeline/job.hpp"
#include "serve/net/authenticator.hpp"
#include "serve/net/encodings.hpp"
#include "serve/net/http_reader.hpp"
#include "serve/protocol/json_values.hpp"
#include "serve/protocol/routes.hpp"

namespace tilewise::serve {
namespace {

constexpr size_t kKeptBodyBytes = kMiB;
constexpr double kClientTimeout = 300;
constexpr double kWarmupShare = 0.1;

// A server, as a client reaches it.
struct Target {
  Target(const std::string& url, const Credentials& credentials)
      : token(bearer_token(credentials)) {
    const bool is_secure = url.starts_with("https://");
    authority = url.substr(is_secure ? 8 : url.starts_with("http://") ? 7 : 0);
    if (authority.ends_with('/')) authority.pop_back();
    const size_t colon = authority.ends_with(']') ? std::string::npos : authority.rfind(':');
    endpoint.host = authority.substr(0, colon);
    std::erase_if(endpoint.host, [](char c) { return c == '[' || c == ']'; });
    with_error_context(url, [&] {
      endpoint.port = colon != std::string::npos
                          ? parse_number<uint16_t>(authority.substr(colon + 1))
                      : is_secure ? 443
                                  : 80;
      if (endpoint.host.empty() || authority.find_first_of("/ \r\n") != std::string::npos)
        throw UsageError("give an address such as localhost:8000");
    });
    if (is_secure) endpoint.tls = {credentials.certificate};
  }

  std::string request(std::string_view method, const std::string& path, const Headers& headers = {},
                      const std::string& body = "") const {
    std::string head = text("{} {} HTTP/1.1\r\nhost: {}\r\ncontent-length: {}\r\n", method, path,
                            authority, body.size());
    if (!token.empty()) head += text("authorization: Bearer {}\r\n", token);
    for (const auto& [name, value] : headers) head += text("{}: {}\r\n", name, value);
    return head + "\r\n" + body;
  }

  Endpoint endpoint;
  std::string authority;
  std::string token;
};

// Sends one request at a time.
class HttpClient final : public ProtocolHandler {
 public:
  struct Response {
    // Returns the server's message, or why there was none.
    std::string explanation() const {
      if (status == 0) return body;
      std::string words = string_of(member(Json::parse(body, nullptr, false), "error"));
      std::ranges::replace_if(words, [](unsigned char c) { return c < ' '; }, ' ');
      return text("status {}: {}", status, words);
    }

    int status = 0;    // 0 if the connection ended first.
    std::string body;  // Only the start of the body.
    Index bytes = 0;
    double seconds = 0;
    size_t request_index = 0;  // The client's index when it sent the request.
  };
  struct Events {
    // Called when the client can take a request.
    std::function<void(HttpClient&)> on_free;
    std::function<void(const Response&)> on_response;
    // Called when a connection that was open has closed.
    std::function<void(HttpClient&)> on_gone;
  };

  HttpClient(Connection& connection, const Events& events, size_t first_index)
      : connection_(connection), events_(events), request_index_(first_index) {}

  // Sends the next of these requests, in round-robin order.
  void send(std::span<const std::string> requests) {
    response_ = {.request_index = request_index_++ % requests.size()};
    reader_.emplace(
        HttpReader::Kind::response,
        [this](const HttpReader::Head& start) {
          response_.status = start.status;
          keeps_alive_ = keeps_alive_ && start.keeps_alive;
        },
        [this](std::string_view bytes) {
          response_.bytes += std::ssize(bytes);
          response_.body += bytes.substr(0, kKeptBodyBytes - response_.body.size());
        });
    sent_ = Clock::now();
    connection_.write(requests[response_.request_index]);
    connection_.flush();
  }

  void disconnect() { connection_.abort(); }

  void on_open() override {
    was_open_ = true;
    events_.on_free(*this);
  }

  void on_bytes(std::string_view bytes) override {
    if (!reader_) return disconnect();
    const std::string all = std::exchange(pending_, {}).append(bytes);
    std::string_view rest = all;
    if (!reader_->take(rest)) return void(pending_ = rest);
    reader_.reset();
    response_.seconds = seconds_between(sent_, Clock::now());
    events_.on_response(response_);
    keeps_alive_ ? events_.on_free(*this) : disconnect();
  }

  void on_tick(Clock::time_point now) override {
    if (reader_ && seconds_between(sent_, now) > kClientTimeout)
      throw SystemError("no answer came in {} s", kClientTimeout);
  }

  void drain() override {
    keeps_alive_ = false;
    if (!reader_) disconnect();
  }

  void on_closed(const std::string& why) override {
    if (reader_ || !was_open_) events_.on_response({.body = why});
    if (was_open_) events_.on_gone(*this);
  }

 private:
  Connection& connection_;
  const Events& events_;
  size_t request_index_;
  std::optional<HttpReader> reader_;  // While it waits.
  std::string pending_;
  Response response_;
  Clock::time_point sent_;
  bool keeps_alive_ = true;
  bool was_open_ = false;
};

using Response = HttpClient::Response;

// An event loop with clients of one server.
class ClientPool {
 public:
  ClientPool(const Target& target, const Resources& resources)
      : target_(target), resources_(resources) {}

  void add_client() {
    loop.connect(target_.endpoint, [this](Connection& connection) {
      return std::make_shared<HttpClient>(connection, events, clients_++);
    });
  }
  void run() {
    loop.run([this](Clock::time_point) { check_cancelled(resources_); });
  }

  HttpClient::Events events;
  EventLoop loop{0, kClientTimeout};

 private:
  const Target& target_;
  const Resources& resources_;
  size_t clients_ = 0;
};

// Sends one request, and throws unless it succeeds.
Response sole_response(const Target& target, const Resources& resources,
                       const std::string& request) {
  ClientPool clients(target, resources);
  Response response;
  clients.events = {[&](HttpClient& client) { client.send({&request, 1}); },
                    [&](const Response& given) {
                      response = given;
                      clients.loop.drain();
                    },
                    [](HttpClient&) {}};
  clients.add_client();
  clients.run();
  if (response.status != 200) throw InputError(target.authority, "{}", response.explanation());
  return response;
}

// Reals are from 0 to 1. Integers are 0 or 1, which any table or mask takes.
AnyTensor random_input(const Json& described, const LoadOptions& options) {
  const std::string name = string_of(member(described, "name"));
  AnyTensor tensor = {{from_datatype(string_of(member(described, "datatype")))}};
  for (const double side : numbers_of(member(described, "shape")))
    tensor.shape.push_back(static_cast<Index>(std::clamp(side, -1.0, 1e9)));
  if (!tensor.shape.empty() && tensor.shape.front() < 0) tensor.shape.front() = 1;
  if (options.shapes.contains(name)) tensor.shape = options.shapes.at(name);
  if (std::ranges::count(tensor.shape, -1) > 0)
    throw UsageError("input '{}' has dynamic dimensions", name)
        .with_hint("give {}, with a size for each -1",
                   option("shape", text("{}={}", name, join(tensor.shape))));
  if (checked_count(tensor.shape) > kGiB / 8)
    throw UsageError(option("shape", name), "a request would be too large");
  std::minstd_rand random;
  with_tensor_type(tensor.type, [&]<class T>(T) {
    for (Index i = tensor.count(); i > 0; --i) {
      const float value = std::uniform_real_distribution<float>()(random);
      tensor.type == DType::text
          ? append_text(tensor.bytes, "word")
          : append_value(tensor.bytes,
                         static_cast<T>(std::is_integral_v<T> ? std::round(value) : value));
    }
  });
  return tensor;
}

std::string inference_request(const Target& target, const std::string& path, const Json& metadata,
                              const LoadOptions& options) {
  std::vector<std::string> inputs;
  std::string binary;
  for (const Json& input : elements(member(metadata, "inputs"))) {
    const AnyTensor tensor = random_input(input, options);
    std::string values =
        options.sends_json ? R"("data":)"
                           : text(R"("parameters":{{"binary_data_size":{}}})", tensor.bytes.size());
    options.sends_json ? write_values(tensor.view(), values) : void(binary += tensor.bytes);
    inputs.push_back(text(R"({{"name":{},"datatype":"{}","shape":{},{}}})",
                          to_text(member(input, "name")), datatype_of(tensor.type),
                          format_shape(tensor.shape), values));
  }
  const std::string json =
      text(R"({{{}"inputs":[{}]}})",
           options.sends_json ? "" : R"("parameters":{"binary_data_output":true},)", join(inputs));
  const Headers headers = {
      options.sends_json ? Headers::value_type("content-type", "application/json")
                         : Headers::value_type(kJsonLengthHeader, std::to_string(json.size()))};
  return target.request("POST", path + "/infer", headers, json + binary);
}

double quantile(std::vector<float>& values, double share) {
  if (values.empty()) return 0;
  const auto place =
      values.begin() + static_cast<Index>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

class TrialRun {
 public:
  TrialRun(const Target& target, const CommandSettings& settings,
           std::span<const std::string> requests, int clients)
      : options_(settings.load),
        requests_(requests),
        client_pool_(target, settings.resources),
        trial_{.clients = clients},
        latencies_(requests.size()) {
    for (const std::string& request : requests)
      trial_.models.push_back({.request_bytes = std::ssize(request)});
    client_pool_.events = {[this](HttpClient& client) {
                             options_.rate > 0 ? free_.push_back(&client) : client.send(requests_);
                           },
                           [this](const Response& response) { count(response); },
                           [this](HttpClient& client) {
                             std::erase(free_, &client);
                             if (Clock::now() < end_) client_pool_.add_client();
                           }};
    for (int i = 0; i < clients; ++i) client_pool_.add_client();
  }

  LoadTrial run() {
    begin_ = counted_from_ = Clock::now();
    warm_ = later(begin_, kWarmupShare * options_.seconds);
    end_ = later(begin_, options_.seconds);
    client_pool_.loop.at(end_, [this] { client_pool_.loop.drain(); });
    if (options_.rate > 0) send_in_time(1);
    client_pool_.run();
    // Throughput is measured from one response to another, as those of a batch arrive together.
    if (answered_in_time_ > 0)
      trial_.per_second =
          static_cast<double>(answered_in_time_) / seconds_between(counted_from_, counted_to_);
    std::vector<float> all;
    for (size_t i = 0; i < latencies_.size(); ++i) {
      trial_.models[i].median = quantile(latencies_[i], 0.5);
      trial_.models[i].p99 = quantile(latencies_[i], 0.99);
      all.insert(all.end(), latencies_[i].begin(), latencies_[i].end());
    }
    trial_.median = quantile(all, 0.5);
    trial_.p99 = quantile(all, 0.99);
    trial_.refusal_p99 = quantile(refusals_, 0.99);
    return trial_;
  }

 private:
  void send_in_time(Index number) {
    const auto time_of = [this](Index i) {
      return later(begin_, static_cast<double>(i) / options_.rate);
    };
    if (time_of(number) >= end_) return;
    client_pool_.loop.at(time_of(number), [this, time_of, next = number]() mutable {
      for (const Clock::time_point now = Clock::now(); time_of(next) <= now && now < end_; ++next) {
        if (free_.empty()) {
          ++trial_.unsent;
          continue;
        }
        free_.front()->send(requests_);
        free_.pop_front();
      }
      if (Clock::now() < end_) send_in_time(next);
    });
  }

  void count(const Response& response) {
    const Clock::time_point now = Clock::now();
    const bool is_refusal = response.status == static_cast<int>(Status::too_many) ||
                            response.status == static_cast<int>(Status::unavailable);
    if (response.status != 200 && !is_refusal) {
      if (trial_.failed++ == 0) trial_.first_failure = response.explanation();
      return;
    }
    ++(is_refusal ? trial_.refused : trial_.answered);
    if (now >= warm_)
      (is_refusal ? refusals_ : latencies_[response.request_index])
          .push_back(static_cast<float>(response.seconds));
    if (is_refusal) return;
    trial_.models[response.request_index].response_bytes = response.bytes;
    if (now < end_) (now < warm_ ? counted_from_ : counted_to_) = now;
    if (now >= warm_ && now < end_) ++answered_in_time_;
  }

  const LoadOptions& options_;
  std::span<const std::string> requests_;
  ClientPool client_pool_;
  LoadTrial trial_;
  std::deque<HttpClient*> free_;
  Clock::time_point begin_;
  Clock::time_point warm_;
  Clock::time_point end_;
  Clock::time_point counted_from_;
  Clock::time_point counted_to_;
  Index answered_in_time_ = 0;
  std::vector<std::vector<float>> latencies_;  // By request.
  std::vector<float> refusals_;
};

}  // namespace

std::vector<LoadTrial> generate_load(const std::string& url, std::span<const std::string> models,
                                     const CommandSettings& settings) {
  const Target target(url, settings.credentials);
  const Resources& resources = settings.resources;
  std::vector<std::string> requests;
  auto unused_shapes = settings.load.shapes;
  for (const std::string& model : models) {
    const std::string path = "/v2/models/" + percent_encoded(model, "-._");
    const Json metadata = Json::parse(
        sole_response(target, resources, target.request("GET", path)).body, nullptr, false);
    for (const Json& input : elements(member(metadata, "inputs")))
      unused_shapes.erase(string_of(member(input, "name")));
    requests.push_back(inference_request(target, path, metadata, settings.load));
  }
  if (!unused_shapes.empty())
    throw UsageError(option("shape", unused_shapes.begin()->first), "there is no such input");
  for (const std::string& request : requests) sole_response(target, resources, request);
  const std::vector<int>& counts = settings.load.concurrency;
  std::vector<LoadTrial> trials;
  for (const int clients : counts) {
    resources.on_progress("loading the server",
                          static_cast<double>(trials.size()) / static_cast<double>(counts.size()));
    trials.push_back(TrialRun(target, settings, requests, clients).run());
  }
  return trials;
}

}  // namespace tilewise::serve
