#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "serve/memory_pool.hpp"

// One thread does all socket I/O. Protocol handlers see only bytes, and run on that thread too.

namespace tilewise::serve {

using Clock = std::chrono::steady_clock;

inline double seconds_between(Clock::time_point from, Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}
inline Clock::time_point later(Clock::time_point time, double seconds) {
  constexpr double kLongest = 1e9;
  return time + std::chrono::duration_cast<Clock::duration>(
                    std::chrono::duration<double>(std::min(seconds, kLongest)));
}

/// How long a peer may take to send or receive a message: a fixed time, and more for each byte.
class Deadline {
 public:
  static constexpr double kSlowestBytesPerSecond = 64 * kKiB;

  explicit Deadline(double seconds) : seconds_(seconds) {}

  void restart() { *this = Deadline(seconds_); }
  void count(size_t bytes) {
    bytes_ += static_cast<double>(bytes);
    latest_ = Clock::now();
  }
  bool is_over(Clock::time_point now) const {
    return seconds_between(latest_, now) > seconds_ ||
           seconds_between(began_, now) > seconds_ + bytes_ / kSlowestBytesPerSecond;
  }

 private:
  double seconds_;
  double bytes_ = 0;
  Clock::time_point began_ = Clock::now();
  Clock::time_point latest_ = began_;
};

class Connection {
 public:
  virtual ~Connection() = default;

  /// Queues bytes until `flush`. `lease`, their charge to a memory pool, lasts until they are sent.
  virtual void write(std::string bytes, Lease lease = {}) = 0;
  virtual void flush() = 0;
  virtual bool has_unsent() const = 0;
  /// A lingering close: sends what is queued, then discards input for a while so the peer reads it
  /// all.
  virtual void finish() = 0;
  virtual void abort() = 0;
  /// Runs `call` for the protocol handler, unless the connection is closing. An exception closes
  /// it.
  virtual void notify(const std::function<void()>& call) = 0;
  /// Whether the connection exceeds the limit, and is open only to be refused.
  virtual bool is_over_limit() const = 0;
};

/// The protocol state of one connection, which owns it. An exception closes the connection.
class ProtocolHandler : public std::enable_shared_from_this<ProtocolHandler> {
 public:
  virtual ~ProtocolHandler() = default;

  virtual void on_open() {}
  virtual void on_bytes(std::string_view bytes) = 0;
  /// Called when all that was written has been sent.
  virtual void on_sent() {}
  /// Called several times a second.
  virtual void on_tick(Clock::time_point /*now*/) {}
  /// Asks the handler to close the connection once its requests are answered.
  virtual void drain() {}
  /// Called last, once the connection has closed.
  virtual void on_closed(const std::string& /*why*/) {}
};

struct Endpoint {
  struct Tls {
    /// A server's certificate chain, or the CA that a client trusts if it is not one of the
    /// system's.
    std::filesystem::path certificate;
    std::filesystem::path key;
    std::string protocol;  ///< The protocol's name in ALPN.
  };

  /// Whether each of the host's addresses is this machine's loopback.
  bool is_loopback() const;

  std::string host;
  int port = 0;
  std::optional<Tls> tls;
};

class EventLoop {
 public:
  static constexpr Index kMaxConnections = 1024;
  /// This many more are accepted past the limit, only for health probes and to be sent status 503.
  static constexpr Index kSurplusConnections = 64;
  using Open = std::function<std::shared_ptr<ProtocolHandler>(Connection&)>;

  /// Returns the memory that one connection takes, without that of its requests.
  static Index bytes_per_connection(bool has_tls);

  /// It accepts up to `max_connections`. `timeout` is in seconds.
  EventLoop(Index max_connections, double timeout);
  ~EventLoop();

  /// Starts listening, and returns the port that was bound.
  int listen(const Endpoint& endpoint, Open open);
  void connect(const Endpoint& endpoint, const Open& open);

  /// Queues work for the loop's thread. This is the only call that other threads may make.
  void post(std::function<void()> work);
  void at(Clock::time_point time, std::function<void()> work);
  /// Returns after `drain`, once no connection is left. It calls `on_tick` often. A failed
  /// allocation closes one connection or skips one tick, and the loop goes on.
  void run(const std::function<void(Clock::time_point)>& on_tick);
  /// Stops listening, and calls `drain` once on each protocol handler.
  void drain();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewise::serve
