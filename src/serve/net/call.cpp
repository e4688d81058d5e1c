#include "serve/net/call.hpp"

namespace tilewise::serve {
namespace {

// A call that awaits its reply. If the last reference goes before the reply is delivered, the call
// is marked as lost.
struct Pending {
  ~Pending() {
    if (is_awaited) *is_lost = true;
  }

  std::shared_ptr<std::atomic<bool>> is_lost;
  std::weak_ptr<ProtocolHandler> session;
  std::function<void(Reply)> take;
  Reply reply;
  bool is_awaited = false;
};

}  // namespace

void Dispatcher::dispatch(const std::shared_ptr<Call>& call, std::function<void(Reply)> take) {
  const auto pending =
      std::make_shared<Pending>(has_lost_, session_.weak_from_this(), std::move(take));
  call->answer = [pending, &connection = connection_, &loop = handler_.loop](Reply reply) {
    pending->reply = std::move(reply);
    // An error reply would be wrong by now, as the call has had its effect.
    unless_out_of_memory([&] {
      loop.post([pending, &connection] {
        if (!pending->session.expired())
          connection.notify([&] { pending->take(std::move(pending->reply)); });
        pending->is_awaited = false;
      });
    });
  };
  pending->is_awaited = true;
  try {
    handler_.handle(call);
  } catch (...) {
    handler_.reply_with_current_exception(*call);
  }
}

}  // namespace tilewise::serve
