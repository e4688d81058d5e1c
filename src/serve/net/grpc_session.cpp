// nghttp2 does HTTP/2, and gRPC adds little to that: five bytes before a message, and a status in
// the trailers. Reading it here lets a message be counted, or refused, as it arrives.

#include <nghttp2/nghttp2.h>

#include <map>

#include "io/text/json.hpp"
#include "serve/net/call.hpp"
#include "serve/net/encodings.hpp"

namespace tilewise::serve {
namespace {

constexpr size_t kPrefixBytes = 5;  // A compression flag, and the message's length.
constexpr uint32_t kMostStreams = 1024;
constexpr int32_t kWindowBytes = 8 * kMiB;
constexpr Index kBytesPerSession = 32 * kKiB;
constexpr Index kBytesPerStream = 2 * kKiB;
constexpr size_t kBytesPerWrite = 64 * kKiB;

int grpc_code(Status status) {
  using enum Status;
  constexpr std::pair<Status, int> kCodes[] = {{ok, 0},
                                               {malformed, 3},
                                               {too_slow, 4},
                                               {not_found, 5},
                                               {forbidden, 7},
                                               {too_large, 8},
                                               {too_many, 8},
                                               {header_too_large, 8},
                                               {unimplemented, 12},
                                               {unknown_encoding, 12},
                                               {unavailable, 14},
                                               {unauthenticated, 16}};
  constexpr int kInternal = 13;
  const auto* found = std::ranges::find(kCodes, status, &std::pair<Status, int>::first);
  return found != std::end(kCodes) ? found->second : kInternal;
}

std::string as_grpc_message(std::string_view words) {
  constexpr size_t kLongest = 2000;  // Clients limit their trailers.
  return percent_encoded(as_utf8(std::string(words.substr(0, kLongest))), " '(),-./:;[]_");
}

std::vector<nghttp2_nv> fields_of(Headers& headers) {
  std::vector<nghttp2_nv> fields;
  for (auto& [name, value] : headers)
    fields.push_back({reinterpret_cast<uint8_t*>(name.data()),
                      reinterpret_cast<uint8_t*>(value.data()), name.size(), value.size()});
  return fields;
}

std::string_view as_text(const uint8_t* bytes, size_t count) {
  return {reinterpret_cast<const char*>(bytes), count};
}

void require_memory(int result) {
  if (result == NGHTTP2_ERR_NOMEM) throw std::bad_alloc();
}

// Runs the body of a callback, as no exception may pass through nghttp2. A failure ends the
// session.
template <class Action>
int reporting_failure(Action action) {
  return unless_out_of_memory(action) ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

class GrpcSession final : public ProtocolHandler {
 public:
  GrpcSession(Connection& connection, RequestHandler& handler)
      : connection_(connection), handler_(handler), idle_(handler.limits.timeout) {
    nghttp2_session* made = nullptr;
    require_memory(nghttp2_session_server_new(&made, callbacks(), this));
    session_.reset(made);
  }

  void on_open() override {
    tables_ = Lease(handler_.pool, kBytesPerSession);
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMostStreams},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMiB}};
    require_memory(
        nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings, std::size(settings)));
    require_memory(
        nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, 0, kWindowBytes));
    send_frames();
  }

  void on_bytes(std::string_view bytes) override {
    if (nghttp2_session_mem_recv2(session_.get(), reinterpret_cast<const uint8_t*>(bytes.data()),
                                  bytes.size()) < 0)
      return connection_.abort();
    send_frames();
  }

  void on_sent() override { send_frames(); }

  void on_tick(Clock::time_point now) override {
    if (dispatcher_.has_lost_a_call()) return connection_.abort();
    for (auto& [id, stream] : streams_) {
      if (stream.is_watching()) {
        update_watch(id, stream);
        continue;
      }
      if (!stream.deadline.is_over(now)) continue;
      if (stream.reply) return connection_.abort();
      if (stream.call) respond(id, handler_.reply_to(handler_.timeout_error()));
    }
    if (streams_.empty() && idle_.is_over(now)) drain();
    send_frames();
  }

  void drain() override {
    if (std::exchange(is_draining_, true)) return;
    require_memory(nghttp2_submit_goaway(session_.get(), NGHTTP2_FLAG_NONE,
                                         nghttp2_session_get_last_proc_stream_id(session_.get()),
                                         NGHTTP2_NO_ERROR, nullptr, 0));
    send_frames();
  }

  void on_closed(const std::string& /*why*/) override {
    for (auto& [id, stream] : streams_) stream.disconnected.request_stop();
  }

 private:
  struct Stream {
    bool has_sent_all() const { return reply && sent == kPrefixBytes + reply->body.size(); }
    bool is_watching() const { return has_sent_all() && reply->watch; }
    // Prepares the prefix for the reply's body, and starts sending from it.
    void start_message() {
      prefix.assign(1, '\0');
      for (const int shift : {24, 16, 8, 0})
        prefix += static_cast<char>(reply->body.size() >> shift);
      sent = 0;
      deadline.restart();
    }

    Deadline deadline;
    Lease lease;
    std::stop_source disconnected;
    std::shared_ptr<Call> call;  // Set while the request arrives.
    std::string prefix;
    std::optional<Reply> reply;
    size_t sent = 0;
  };

  static size_t length_in(const std::string& prefix) {
    size_t length = 0;
    for (const unsigned char byte : prefix.substr(1)) length = length << 8 | byte;
    return length;
  }

  // Calls `action` for a stream whose request is still arriving. An exception becomes the stream's
  // error reply.
  template <class Action>
  static int receive(void* session, int32_t id, Action action) {
    auto& self = *static_cast<GrpcSession*>(session);
    const auto stream = self.streams_.find(id);
    try {
      if (stream != self.streams_.end() && stream->second.call) action(self, stream->second);
    } catch (...) {
      return reporting_failure(
          [&] { self.respond(id, self.handler_.reply_to(StatusError::from_current_exception())); });
    }
    return 0;
  }

  static const nghttp2_session_callbacks* callbacks() {
    static const nghttp2_session_callbacks* const all = [] {
      nghttp2_session_callbacks* made = nullptr;
      require_memory(nghttp2_session_callbacks_new(&made));
      nghttp2_session_callbacks_set_on_begin_headers_callback(made, on_headers);
      nghttp2_session_callbacks_set_on_header_callback(made, on_header);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, on_data);
      nghttp2_session_callbacks_set_on_frame_recv_callback(made, on_frame);
      nghttp2_session_callbacks_set_on_frame_send_callback(made, on_frame_sent);
      nghttp2_session_callbacks_set_on_stream_close_callback(made, on_stream_closed);
      return made;
    }();
    return all;
  }

  static int on_headers(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* session) {
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    auto& self = *static_cast<GrpcSession*>(session);
    if (const int failure = reporting_failure([&] { self.open_stream(frame->hd.stream_id); }))
      return failure;
    return receive(session, frame->hd.stream_id,
                   [](GrpcSession&, Stream& own) { own.lease.admit(kBytesPerStream); });
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                       const uint8_t* name, size_t name_length, const uint8_t* value,
                       size_t value_length, uint8_t /*flags*/, void* session) {
    return receive(session, frame->hd.stream_id, [&](GrpcSession&, Stream& stream) {
      stream.lease.admit(
          static_cast<Index>(sizeof(Headers::value_type) + name_length + value_length));
      if (stream.lease.bytes() > kBytesPerStream + kMaxHeaderBytes)
        refuse(Status::header_too_large, "the metadata is over the limit of {}",
               format_bytes(kMaxHeaderBytes));
      stream.call->header.headers.emplace_back(as_text(name, name_length),
                                               as_text(value, value_length));
    });
  }

  static int on_data(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t id,
                     const uint8_t* data, size_t count, void* session) {
    return receive(session, id, [&](GrpcSession& self, Stream& stream) {
      std::string_view bytes = as_text(data, count);
      stream.deadline.count(count);
      const std::string_view start = bytes.substr(0, kPrefixBytes - stream.prefix.size());
      bytes.remove_prefix(start.size());
      stream.prefix += start;
      if (stream.prefix.size() < kPrefixBytes) return;
      const size_t length = length_in(stream.prefix);
      self.handler_.check_size(length);
      if (stream.call->body.size() + bytes.size() > length)
        refuse(Status::malformed, "a call takes one message");
      stream.call->body.reserve(length);
      append_to_body(*stream.call, bytes);
    });
  }

  static int on_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* session) {
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA) return 0;
    return receive(session, frame->hd.stream_id, [&](GrpcSession& self, Stream& stream) {
      if (frame->hd.type == NGHTTP2_HEADERS) {
        stream.call->header.path = stream.call->header[":path"];
        self.handler_.admit(*stream.call);
      }
      if ((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0)
        self.dispatch(frame->hd.stream_id, stream);
    });
  }

  // A caller that was answered early need not send the rest.
  static int on_frame_sent(nghttp2_session* session, const nghttp2_frame* frame, void* /*self*/) {
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0 &&
        nghttp2_session_get_stream_remote_close(session, id) == 0)
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
    return 0;
  }

  static int on_stream_closed(nghttp2_session* /*session*/, int32_t id, uint32_t /*error*/,
                              void* session) {
    auto& self = *static_cast<GrpcSession*>(session);
    if (const auto stream = self.streams_.extract(id)) stream.mapped().disconnected.request_stop();
    self.idle_.restart();
    return 0;
  }

  static nghttp2_ssize give_bytes(nghttp2_session* session, int32_t id, uint8_t* to, size_t room,
                                  uint32_t* flags, nghttp2_data_source* source, void* /*self*/) {
    Stream& stream = *static_cast<Stream*>(source->ptr);
    if (stream.is_watching()) return NGHTTP2_ERR_DEFERRED;
    const std::string& body = stream.reply->body;
    char* const characters = reinterpret_cast<char*>(to);
    size_t count =
        stream.sent < kPrefixBytes ? stream.prefix.copy(characters, room, stream.sent) : 0;
    if (stream.sent + count >= kPrefixBytes)
      count += body.copy(characters + count, room - count, stream.sent + count - kPrefixBytes);
    stream.deadline.count(count);
    stream.sent += count;
    if (!stream.has_sent_all() || stream.is_watching()) return static_cast<nghttp2_ssize>(count);
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const int failure = reporting_failure([&] {
      Headers trailers = {{"grpc-status", "0"}};
      require_memory(
          nghttp2_submit_trailer(session, id, fields_of(trailers).data(), trailers.size()));
    });
    return failure != 0 ? failure : static_cast<nghttp2_ssize>(count);
  }

  void open_stream(int32_t id) {
    Stream& stream =
        streams_.try_emplace(id, Deadline(handler_.limits.timeout), Lease(handler_.pool))
            .first->second;
    stream.call = std::make_shared<Call>(Call{.lease = Lease(handler_.pool),
                                              .disconnected = stream.disconnected.get_token(),
                                              .is_over_limit = connection_.is_over_limit()});
  }

  void dispatch(int32_t id, Stream& stream) {
    const std::shared_ptr<Call> call = std::exchange(stream.call, nullptr);
    if (stream.prefix.size() < kPrefixBytes || call->body.size() != length_in(stream.prefix))
      refuse(Status::malformed, "the message is cut short");
    if (stream.prefix.front() != 0) call->encoding = call->header["grpc-encoding"];
    dispatcher_.dispatch(call, [this, id](Reply reply) {
      respond(id, std::move(reply));
      send_frames();
    });
  }

  void respond(int32_t id, Reply reply) {
    const auto found = streams_.find(id);
    if (found == streams_.end()) return;
    Stream& stream = found->second;
    Headers headers = {{":status", "200"},
                       {"content-type", "application/grpc"},
                       {"grpc-accept-encoding", "identity,deflate,gzip"}};
    const bool has_message = reply.status == Status::ok;
    if (!has_message) {
      headers.emplace_back("grpc-status", std::to_string(grpc_code(reply.status)));
      headers.emplace_back("grpc-message", as_grpc_message(reply.body));
    }
    stream.call.reset();
    stream.reply = std::move(reply);
    stream.start_message();
    const nghttp2_data_provider2 message = {{.ptr = &stream}, give_bytes};
    require_memory(nghttp2_submit_response2(session_.get(), id, fields_of(headers).data(),
                                            headers.size(), has_message ? &message : nullptr));
  }

  void update_watch(int32_t id, Stream& stream) {
    std::string message = stream.reply->watch(is_draining_);
    const bool has_changed = message != stream.reply->body;
    if (!has_changed && !is_draining_) return;
    if (is_draining_) stream.reply->watch = nullptr;
    stream.reply->body = std::move(message);
    stream.deadline.restart();
    if (has_changed) stream.start_message();
    require_memory(nghttp2_session_resume_data(session_.get(), id));
  }

  void send_frames() {
    if (connection_.has_unsent()) return;
    std::string bytes;
    for (nghttp2_ssize count = 1; count > 0 && bytes.size() < kBytesPerWrite;) {
      const uint8_t* data = nullptr;
      count = nghttp2_session_mem_send2(session_.get(), &data);
      if (count < 0) return connection_.abort();
      bytes += as_text(data, count);
    }
    connection_.write(std::move(bytes));
    connection_.flush();
    if (nghttp2_session_want_read(session_.get()) == 0 &&
        nghttp2_session_want_write(session_.get()) == 0)
      connection_.finish();
  }

  Connection& connection_;
  RequestHandler& handler_;
  Dispatcher dispatcher_{*this, connection_, handler_};
  Deadline idle_;
  Lease tables_;
  std::map<int32_t, Stream> streams_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_{nullptr,
                                                                        nghttp2_session_del};
  bool is_draining_ = false;
};

}  // namespace

std::shared_ptr<ProtocolHandler> grpc_session(Connection& connection, RequestHandler& handler) {
  return std::make_shared<GrpcSession>(connection, handler);
}

}  // namespace tilewise::serve
