// One thread runs all sockets on Asio. A Socket moves bytes, with or without TLS, and its
// ProtocolHandler speaks the protocol. Timeouts are checked on a periodic tick, which also closes
// the sockets whose handlers were lost to a failed allocation.

#include "serve/net/event_loop.hpp"

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <set>

#include "base/error.hpp"
#include "serve/status.hpp"

namespace tilewise::serve {
namespace {

namespace asio = boost::asio;
using TlsContext = std::shared_ptr<asio::ssl::context>;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

// A socket waits with a small buffer of its own, and reads the rest into one that all share.
constexpr size_t kWaitingBytes = 8 * kKiB;
constexpr size_t kSharedBytes = 192 * kKiB;
constexpr double kSecondsForSurplus = 2;
constexpr double kSecondsPerTick = 0.02;
constexpr double kSecondsToLinger = 1;

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* length,
                    const unsigned char* offered, unsigned offered_length, void* own) {
  const auto& wanted = *static_cast<const std::string*>(own);
  const int status = SSL_select_next_proto(const_cast<unsigned char**>(chosen), length,
                                           reinterpret_cast<const unsigned char*>(wanted.data()),
                                           wanted.size(), offered, offered_length);
  return status == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

// This and `client_context` fail, naming the flag, if a certificate or a key cannot be used.
TlsContext server_context(const Endpoint::Tls& tls) {
  struct Held {
    asio::ssl::context context{asio::ssl::context::tls_server};
    std::string protocols;
  };
  const auto held = std::make_shared<Held>();
  SSL_CTX* handle = held->context.native_handle();
  SSL_CTX_set_min_proto_version(handle, TLS1_2_VERSION);
  SSL_CTX_set_session_cache_mode(handle, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_default_passwd_cb(handle, [](char*, int, int, void*) { return 0; });  // Never prompt.
  held->protocols = static_cast<char>(tls.protocol.size()) + tls.protocol;
  SSL_CTX_set_alpn_select_cb(handle, choose_protocol, &held->protocols);
  if (SSL_CTX_use_certificate_chain_file(handle, tls.certificate.c_str()) != 1)
    throw InputError(option("tls-cert", tls.certificate.string()), "it cannot be read")
        .with_hint("give a certificate chain as PEM");
  if (SSL_CTX_use_PrivateKey_file(handle, tls.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(handle) != 1)
    throw InputError(option("tls-key", tls.key.string()),
                     "give the certificate's own key as PEM, without a password");
  return {held, &held->context};
}

TlsContext client_context(const Endpoint& endpoint) {
  auto context = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_client);
  const std::filesystem::path& authority = endpoint.tls->certificate;
  if (authority.empty()) {
    context->set_default_verify_paths();
  } else if (SSL_CTX_load_verify_file(context->native_handle(), authority.c_str()) != 1) {
    throw InputError(option("tls-cert", authority.string()), "it cannot be read")
        .with_hint("give a certificate as PEM");
  }
  context->set_verify_mode(asio::ssl::verify_peer);
  context->set_verify_callback(asio::ssl::host_name_verification(endpoint.host));
  return context;
}

std::vector<Tcp::endpoint> addresses_of(const Endpoint& endpoint) {
  asio::io_context context;
  ErrorCode failure;
  const auto found = Tcp::resolver(context).resolve(endpoint.host, std::to_string(endpoint.port),
                                                    Tcp::resolver::numeric_service, failure);
  if (failure)
    throw SystemError(endpoint.host, "{}", failure.message()).with_hint("check the name");
  std::vector<Tcp::endpoint> all(found.begin(), found.end());
  std::ranges::stable_partition(all,
                                [](const Tcp::endpoint& each) { return each.address().is_v4(); });
  return all;
}

}  // namespace

class Socket final : public Connection, public std::enable_shared_from_this<Socket> {
 public:
  // What the sockets of one event loop share.
  struct Shared {
    std::set<std::shared_ptr<Socket>> open;
    std::vector<char> read_buffer = std::vector<char>(kSharedBytes);
  };

  Socket(Tcp::socket socket, TlsContext tls, bool is_over_limit, double timeout, Shared& shared)
      : socket_(std::move(socket)),
        context_(std::move(tls)),
        is_surplus_(is_over_limit),
        timeout_(timeout),
        shared_(shared) {
    if (context_) tls_.emplace(socket_, *context_);
  }

  void open(const EventLoop::Open& make, asio::ssl::stream_base::handshake_type side) {
    ErrorCode ignored;
    std::ignore = socket_.set_option(Tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
    session_ = make(*this);
    const auto begin = [this, hold = KeepAlive{shared_from_this()}](ErrorCode failure) {
      if (failure) return close(failure.message());
      is_open_ = true;
      notify([&] { session_->on_open(); });
      read();
    };
    shared_.open.insert(shared_from_this());
    tls_ ? tls_->async_handshake(side, begin)
         : asio::post(socket_.get_executor(), [begin] { begin({}); });
  }

  void write(std::string bytes, Lease lease) override {
    if (!bytes.empty() && !is_finishing_) unsent_.push_back({std::move(bytes), std::move(lease)});
  }
  void flush() override {
    if (is_writing_ || unsent_.empty() || is_closed_) return;
    timeout_.restart();
    send();
  }
  bool has_unsent() const override { return !unsent_.empty(); }
  void finish() override {
    if (std::exchange(is_finishing_, true)) return;
    has_unsent() ? flush() : linger();
  }
  bool is_over_limit() const override { return is_surplus_; }
  void abort() override { close("the connection was closed"); }

  void notify(const std::function<void()>& call) override try {
    if (!is_closed_ && !is_finishing_) call();
  } catch (const std::exception& error) {
    close(error.what());
  }

  void tick(Clock::time_point now) {
    if (has_lost_handler_)
      return is_closed_ ? post_removal("out of memory") : close("out of memory");
    const bool has_lingered =
        is_finishing_ && !has_unsent() && seconds_between(last_read_, now) > kSecondsToLinger;
    const bool has_expired = is_surplus_ && seconds_between(opened_, now) > kSecondsForSurplus;
    if (has_lingered || has_expired ||
        ((!is_open_ || is_writing_ || is_finishing_) && timeout_.is_over(now)))
      return close("it timed out");
    if (is_open_) notify([&] { session_->on_tick(now); });
  }
  void drain() {
    if (!std::exchange(is_draining_, true)) is_open_ ? notify([&] { session_->drain(); }) : abort();
  }

 private:
  // Keeps the socket alive for a completion handler. If an exception destroys the handler, nothing
  // would continue the socket's work, so the socket is marked for the next tick to close.
  struct KeepAlive {
    ~KeepAlive() {
      if (socket && std::uncaught_exceptions() > 0) socket->has_lost_handler_ = true;
    }

    std::shared_ptr<Socket> socket;
  };

  struct Part {
    std::string bytes;
    Lease lease;
  };

  void read() {
    auto take = [this, hold = KeepAlive{shared_from_this()}](ErrorCode failure, size_t count) {
      if (failure) return close(failure.message());
      if (is_finishing_) last_read_ = Clock::now();
      notify([&] { session_->on_bytes({received_.get(), count}); });
      if (count == kWaitingBytes && !tls_) read_more();
      if (!is_closed_) read();
    };
    const asio::mutable_buffer room(received_.get(), kWaitingBytes);
    tls_ ? tls_->async_read_some(room, std::move(take))
         : socket_.async_read_some(room, std::move(take));
  }

  // Errors are ignored here, as the next asynchronous read reports them.
  void read_more() {
    std::vector<char>& buffer = shared_.read_buffer;
    ErrorCode ignored;
    if (const size_t count = socket_.read_some(asio::buffer(buffer), ignored); count > 0)
      notify([&] { session_->on_bytes({buffer.data(), count}); });
  }

  void send() {
    std::array<asio::const_buffer, 4> parts;
    for (size_t i = 0; i < std::min(parts.size(), unsent_.size()); ++i)
      parts[i] = asio::buffer(unsent_[i].bytes);
    parts[0] += sent_;
    auto next = [this, hold = KeepAlive{shared_from_this()}](ErrorCode failure, size_t count) {
      is_writing_ = false;
      if (failure) return close(failure.message());
      timeout_.count(count);
      for (sent_ += count; has_unsent() && sent_ >= unsent_.front().bytes.size();
           unsent_.pop_front())
        sent_ -= unsent_.front().bytes.size();
      if (has_unsent()) return send();
      is_finishing_ ? linger() : notify([&] { session_->on_sent(); });
    };
    is_writing_ = true;
    tls_ ? tls_->async_write_some(parts, std::move(next))
         : socket_.async_write_some(parts, std::move(next));
  }

  // Closing a socket that has unread bytes would reset it, and the peer could lose our last ones.
  void linger() {
    ErrorCode ignored;
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    timeout_.restart();
    last_read_ = Clock::now();
  }

  void close(std::string_view why) {
    if (std::exchange(is_closed_, true)) return;
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
    post_removal(why);
  }

  // The removal is posted, as the session may be in one of its own calls.
  void post_removal(std::string_view why) {
    asio::post(socket_.get_executor(),
               [this, hold = KeepAlive{shared_from_this()}, reason = std::string(why)] {
                 shared_.open.erase(hold.socket);
                 if (session_) std::exchange(session_, nullptr)->on_closed(reason);
               });
  }

  Tcp::socket socket_;
  TlsContext context_;
  std::optional<asio::ssl::stream<Tcp::socket&>> tls_;
  bool is_surplus_;
  Clock::time_point opened_ = Clock::now();
  Deadline timeout_;
  Shared& shared_;
  std::shared_ptr<ProtocolHandler> session_;
  std::unique_ptr<char[]> received_ = std::make_unique_for_overwrite<char[]>(kWaitingBytes);
  std::deque<Part> unsent_;
  size_t sent_ = 0;  // The bytes of the first part that have been sent.
  Clock::time_point last_read_;
  bool is_open_ = false;
  bool is_writing_ = false;
  bool is_draining_ = false;
  bool is_finishing_ = false;
  bool is_closed_ = false;
  bool has_lost_handler_ = false;
};

struct Listener {
  Tcp::acceptor acceptor;
  TlsContext tls;
  EventLoop::Open open;
  // Expires with the accept handler, even if an exception destroys that unrun.
  std::weak_ptr<bool> accepting;
};

bool Endpoint::is_loopback() const {
  return std::ranges::all_of(
      addresses_of(*this), [](const Tcp::endpoint& each) { return each.address().is_loopback(); });
}

struct EventLoop::State {
  void accept(Listener& listener) {
    if (!listener.accepting.expired() || !listener.acceptor.is_open()) return;
    const auto token = std::make_shared<bool>();
    listener.accepting = token;
    listener.acceptor.async_accept([this, &listener, token](ErrorCode failure, Tcp::socket socket) {
      listener.accepting.reset();
      // Out of descriptors, another try at once would spin. The next tick makes one.
      if (failure || !listener.acceptor.is_open()) return;
      accept(listener);
      if (std::ssize(sockets.open) >= max_connections + kSurplusConnections) return;
      const bool is_over_limit = std::ssize(sockets.open) >= max_connections;
      std::make_shared<Socket>(std::move(socket), listener.tls, is_over_limit, timeout, sockets)
          ->open(listener.open, asio::ssl::stream_base::server);
    });
  }

  void tick(Clock::time_point now) {
    for (Listener& listener : listeners) accept(listener);
    for (const auto& socket : sockets.open) socket->tick(now);
  }

  Index max_connections;
  double timeout;
  asio::io_context context{1};
  std::list<Listener> listeners;
  Socket::Shared sockets;
  TlsContext client_tls;
  bool is_draining = false;
};

Index EventLoop::bytes_per_connection(bool has_tls) {
  constexpr Index kPlain = kWaitingBytes + 4 * kKiB;
  return kPlain + (has_tls ? 96 * kKiB : 0);
}

EventLoop::EventLoop(Index max_connections, double timeout)
    : state_(std::make_unique<State>(max_connections, timeout)) {}
EventLoop::~EventLoop() = default;

int EventLoop::listen(const Endpoint& endpoint, Open open) {
  const TlsContext tls = endpoint.tls ? server_context(*endpoint.tls) : nullptr;
  const Tcp::endpoint address = addresses_of(endpoint).front();
  try {
    const Listener& listener = state_->listeners.emplace_back(
        Tcp::acceptor(state_->context, address), tls, std::move(open));
    return listener.acceptor.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    throw SystemError("cannot listen on port {} of {}: {}", endpoint.port, endpoint.host,
                      error.code().message())
        .with_hint("choose another");
  }
}

void EventLoop::connect(const Endpoint& endpoint, const Open& open) {
  if (endpoint.tls && !state_->client_tls) state_->client_tls = client_context(endpoint);
  Tcp::socket socket(state_->context);
  ErrorCode failure;
  asio::connect(socket, addresses_of(endpoint), failure);
  if (failure)
    throw SystemError("cannot reach port {} of {}: {}", endpoint.port, endpoint.host,
                      failure.message())
        .with_hint("check that the server runs");
  std::make_shared<Socket>(std::move(socket), state_->client_tls, false, state_->timeout,
                           state_->sockets)
      ->open(open, asio::ssl::stream_base::client);
}

void EventLoop::post(std::function<void()> work) { asio::post(state_->context, std::move(work)); }

void EventLoop::at(Clock::time_point time, std::function<void()> work) {
  const auto timer = std::make_shared<asio::steady_timer>(state_->context, time);
  timer->async_wait([timer, due = std::move(work)](ErrorCode) { due(); });
}

void EventLoop::run(const std::function<void(Clock::time_point)>& on_tick) {
  const auto busy = asio::make_work_guard(state_->context);
  while (!state_->is_draining || !state_->sockets.open.empty()) {
    const Clock::time_point now = Clock::now();
    unless_out_of_memory([&] { on_tick(now); });
    unless_out_of_memory([&] { state_->tick(now); });
    unless_out_of_memory([&] { state_->context.run_until(later(Clock::now(), kSecondsPerTick)); });
  }
}

void EventLoop::drain() {
  state_->is_draining = true;
  for (Listener& listener : state_->listeners) listener.acceptor.close();
  for (const auto& socket : state_->sockets.open) socket->drain();
}

}  // namespace tilewise::serve
