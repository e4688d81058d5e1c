#pragma once

#include "commands/service_options.hpp"
#include "serve/net/http_reader.hpp"

namespace tilewise::serve {

/// A server, as a client reaches it.
struct Target {
  Target(const std::string& url, const Credentials& credentials);

  std::string request(std::string_view method, const std::string& path, const Headers& headers = {},
                      const std::string& body = "") const;

  Endpoint endpoint;
  std::string authority;
  std::string token;
};

/// Sends one request at a time.
class HttpClient final : public Session {
 public:
  struct Response {
    /// Returns the server's message, or why there was none.
    std::string explanation() const;

    int status = 0;    ///< 0 if the connection ended first.
    std::string body;  ///< Only the start of the body.
    Index bytes = 0;
    double seconds = 0;
    size_t request_index = 0;  ///< The client's index when it sent the request.
  };
  struct Events {
    /// It can take a request.
    std::function<void(HttpClient&)> on_free;
    std::function<void(const Response&)> on_response;
    /// It has gone, after it was open.
    std::function<void(HttpClient&)> on_gone;
  };

  HttpClient(Connection& connection, const Events& events, size_t first_index)
      : connection_(connection), events_(events), request_index_(first_index) {}

  /// Sends the next of these requests, going round.
  void send(std::span<const std::string> requests);
  void disconnect() { connection_.abort(); }

  void on_open() override;
  void on_bytes(std::string_view bytes) override;
  void on_tick(Clock::time_point now) override;
  void drain() override;
  void on_closed(const std::string& why) override;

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

}  // namespace tilewise::serve
