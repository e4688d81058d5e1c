#include "serve/net/dispatcher.hpp"

namespace tilewise::serve {
namespace {

// Lives for as long as anyone might still answer its call.
struct Pending {
  ~Pending() {
    if (!is_delivered) *is_lost = true;
  }

  std::shared_ptr<std::atomic<bool>> is_lost;
  std::weak_ptr<Session> session;
  std::function<void(Reply)> take;
  Reply reply;
  bool is_delivered = false;
};

}  // namespace

void Dispatcher::dispatch(const std::shared_ptr<Call>& call, std::function<void(Reply)> take) {
  const auto pending =
      std::make_shared<Pending>(has_lost_, session_.weak_from_this(), std::move(take));
  call->answer = [pending, &loop = gate_.loop](Reply reply) {
    pending->reply = std::move(reply);
    loop.post([pending] {
      if (!pending->session.expired()) pending->take(std::move(pending->reply));
      pending->is_delivered = true;
    });
  };
  try {
    gate_.handle(call);
  } catch (...) {
    gate_.refuse_for_current(*call);
  }
}

}  // namespace tilewise::serve
