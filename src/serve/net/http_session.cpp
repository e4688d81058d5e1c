#include "serve/net/call.hpp"
#include "serve/net/http_reader.hpp"

namespace tilewise::serve {
namespace {

// The limit for pipelined requests, which arrive before an earlier one is answered.
constexpr size_t kMostPipelinedBytes = 256 * kKiB;
constexpr Index kFilePieceBytes = 256 * kKiB;

// Handles one request at a time. It goes on reading meanwhile, and so learns when the client
// disconnects.
class HttpSession final : public ProtocolHandler {
 public:
  HttpSession(Connection& connection, RequestHandler& handler)
      : connection_(connection),
        handler_(handler),
        deadline_(handler.limits.timeout),
        pipelined_lease_(handler.pool),
        is_last_(connection.is_over_limit()) {}

  void on_bytes(std::string_view bytes) override {
    if (state_ == State::idle) deadline_.restart();
    deadline_.count(bytes.size());
    if (pipelined_.empty()) return take(bytes);
    take(std::exchange(pipelined_, {}).append(bytes));
  }

  void on_sent() override {
    if (state_ != State::sending) return;
    if (file_ && !file_left_.empty()) return send_piece();
    file_.reset();
    if (!keeps_alive_ || is_last_) return connection_.finish();
    state_ = State::idle;
    deadline_.restart();
    take(std::exchange(pipelined_, {}));
  }

  void on_tick(Clock::time_point now) override {
    if (dispatcher_.has_lost_a_call()) return connection_.abort();
    if (!deadline_.is_over(now)) return;
    if (state_ == State::idle) connection_.abort();
    if (state_ == State::receiving) reject(handler_.timeout_error());
  }

  void drain() override {
    is_last_ = true;
    if (state_ == State::idle) connection_.abort();
  }

  void on_closed(const std::string& /*why*/) override { disconnected_.request_stop(); }

 private:
  enum class State { idle, receiving, working, sending };

  void take(std::string_view bytes) try {
    if (state_ == State::idle && !bytes.empty()) begin();
    const bool is_complete = state_ == State::receiving && reader_->take(bytes);
    if (bytes.size() > kMostPipelinedBytes) return connection_.abort();
    pipelined_lease_ = Lease(handler_.pool, std::ssize(bytes));
    pipelined_ = bytes;
    if (is_complete) dispatch();
  } catch (...) {
    reject(StatusError::from_current_exception());
  }

  void begin() {
    state_ = State::receiving;
    wants_body_ = true;
    call_ = std::make_shared<Call>(Call{.lease = Lease(handler_.pool),
                                        .disconnected = disconnected_.get_token(),
                                        .is_over_limit = connection_.is_over_limit()});
    reader_.emplace(
        HttpReader::Kind::request, [this](HttpReader::Head start) { admit(std::move(start)); },
        [this](std::string_view bytes) {
          handler_.check_size(call_->body.size() + bytes.size());
          append_to_body(*call_, bytes);
        });
  }

  void admit(HttpReader::Head start) {
    RequestHeader& head = call_->header = std::move(start.header);
    keeps_alive_ = start.keeps_alive;
    wants_body_ = head.method != "HEAD";
    if (!wants_body_) head.method = "GET";
    call_->encoding = head["content-encoding"];
    handler_.admit(*call_);
    handler_.check_size(start.length.value_or(0));
    call_->body.reserve(start.length.value_or(0));  // Pages become resident only when filled.
    if (head["expect"] != "100-continue") return;
    connection_.write("HTTP/1.1 100 Continue\r\n\r\n");
    connection_.flush();
  }

  void dispatch() {
    dispatcher_.dispatch(std::exchange(call_, nullptr),
                         [this](Reply reply) { send(std::move(reply)); });
    state_ = State::working;
  }

  // The connection is closed too, as the rest of this request cannot be told from the next.
  void reject(const StatusError& refusal) {
    if (state_ != State::receiving) return connection_.abort();
    keeps_alive_ = false;
    call_.reset();
    send(handler_.reply_to(refusal));
    connection_.finish();
  }

  void send(Reply reply) {
    state_ = State::sending;
    file_left_ = {0, reply.file ? reply.file->size() : std::ssize(reply.body)};
    std::string head = text("HTTP/1.1 {} {}\r\ncontent-length: {}\r\nconnection: {}\r\n",
                            static_cast<int>(reply.status), reason_for(reply.status),
                            file_left_.end, keeps_alive_ && !is_last_ ? "keep-alive" : "close");
    for (const auto& [name, value] : reply.headers) head += text("{}: {}\r\n", name, value);
    connection_.write(head + "x-content-type-options: nosniff\r\n\r\n");
    if (wants_body_) {
      connection_.write(std::move(reply.body), std::move(reply.lease));
      file_ = std::move(reply.file);
    }
    connection_.flush();
  }

  void send_piece() {
    const Index bytes = std::min(file_left_.size(), kFilePieceBytes);
    Lease lease(handler_.pool, bytes);
    std::string piece(bytes, '\0');
    file_->read(std::exchange(file_left_.begin, file_left_.begin + bytes),
                std::as_writable_bytes(std::span(piece)));
    connection_.write(std::move(piece), std::move(lease));
    connection_.flush();
  }

  Connection& connection_;
  RequestHandler& handler_;
  Dispatcher dispatcher_{*this, connection_, handler_};
  State state_ = State::idle;
  Deadline deadline_;
  std::string pipelined_;
  Lease pipelined_lease_;
  std::optional<HttpReader> reader_;
  std::shared_ptr<Call> call_;
  std::stop_source disconnected_;
  std::optional<File> file_;
  Interval file_left_;
  bool keeps_alive_ = false;
  bool wants_body_ = true;
  bool is_last_;
};

}  // namespace

std::shared_ptr<ProtocolHandler> http_session(Connection& connection, RequestHandler& handler) {
  return std::make_shared<HttpSession>(connection, handler);
}

}  // namespace tilewise::serve
