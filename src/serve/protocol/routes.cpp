#include "serve/protocol/routes.hpp"

#include "serve/net/encodings.hpp"

namespace tilewise::serve {
namespace {

// Up to these sizes, the work takes less time than handing it to another thread.
constexpr size_t kQuickTextBytes = 32 * kKiB;
constexpr size_t kQuickBinaryBytes = 2 * kMiB;

}  // namespace

Reply Routes::reply_to(const StatusError& refusal) const {
  if (refusal.status == Status::too_many || refusal.status == Status::unavailable)
    ++service_.refused;
  return explain(refusal);
}

void Routes::authorize(const Call& call) const {
  service_.authenticator.check_token(call.header);
  check_connection_limit(call);
}

void Routes::check_connection_limit(const Call& call) {
  if (call.is_over_limit)
    refuse(Status::unavailable, "the server has all the connections that it can; try again later");
}

void Routes::run(bool is_slow, std::function<void()> work) {
  if (!is_slow) return work();
  std::ranges::min_element(service_.helpers, {}, &SerialQueue::unfinished)->push(std::move(work));
}

std::function<void()> Routes::reply_task(const CallPtr& call, std::function<Reply()> make) {
  return [this, call, make_reply = std::move(make)] {
    try {
      decompress(*call, *this);
      Reply reply = make_reply();
      if (reply.lease.bytes() == 0) reply.lease = Lease(pool, std::ssize(reply.body));
      call->answer(std::move(reply));
    } catch (...) {
      reply_with_current_exception(*call);
    }
  };
}

void Routes::respond(const CallPtr& call, RouteKind kind, std::function<Reply()> make) {
  if (kind <= RouteKind::on_event_loop) return call->answer(make());
  if (kind == RouteKind::on_loader_thread)
    return service_.loader.push(reply_task(call, std::move(make)));
  run(true, reply_task(call, std::move(make)));
}

void Routes::infer(const CallPtr& call, const Codec& codec, bool is_text, std::string model,
                   std::string version) {
  const bool is_slow = !call->encoding.empty() ||
                       call->body.size() > (is_text ? kQuickTextBytes : kQuickBinaryBytes);
  run(is_slow, [this, call, codec, name = std::move(model), number = std::move(version)] {
    try {
      decompress(*call, *this);
      auto request =
          std::make_unique<InferRequest>(InferRequest{.model = name,
                                                      .version = number,
                                                      .lease = Lease(pool),
                                                      .disconnected = call->disconnected});
      RequestMeta meta = codec.read(*call, *request, pool);
      std::string().swap(call->body);
      call->lease.shrink_to(0);
      request->done = [this, call, codec, kept = std::move(meta)](Outcome outcome) {
        deliver(call, codec, kept, std::move(outcome));
      };
      service_.repository.submit(std::move(request));
    } catch (...) {
      reply_with_current_exception(*call);
    }
  });
}

void Routes::deliver(const CallPtr& call, const Codec& codec, const RequestMeta& meta,
                     Outcome outcome) try {
  if (const auto* refusal = std::get_if<StatusError>(&outcome))
    return call->answer(reply_to(*refusal));
  const auto answer = std::make_shared<InferResponse>(std::get<InferResponse>(std::move(outcome)));
  run(std::cmp_greater(answer->lease.bytes(), kQuickTextBytes),
      reply_task(call, [this, call, codec, meta, answer] {
        Reply reply = codec.write(*answer, meta, pool);
        *answer = {};
        compress(reply, call->header["accept-encoding"], pool);
        return reply;
      }));
} catch (...) {
  reply_with_current_exception(*call);
}

void refuse_uploaded_model(bool has_parameters) {
  if (has_parameters)
    refuse(Status::malformed,
           "a request cannot bring a config or files; put them in the model folder");
}

}  // namespace tilewise::serve
