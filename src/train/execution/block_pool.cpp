#include "train/execution/block_pool.hpp"

#include "memory/budget.hpp"
#include "platform/process_lock.hpp"

namespace tilewise {

std::shared_ptr<std::byte> BlockPool::on_host(Index bytes) {
  struct Held {
    explicit Held(Index size) : budget(size), buffer(budget.allocate(size)) {}
    Budget budget;
    Buffer buffer;
  };
  const auto held = std::make_shared<Held>(bytes);
  return {held, held->buffer.data()};
}

std::shared_ptr<std::byte> BlockPool::take(Index bytes) const {
  Block block;
  {
    const ProcessLock lock;
    std::swap(block, *kept_);
  }
  if (block.bytes != bytes) {
    block = {};
    block = {allocate_(bytes), bytes};
  }
  const std::weak_ptr<Block> home = bytes <= largest_ ? kept_ : nullptr;
  std::byte* const data = block.memory.get();
  return {data, [home, lent = std::move(block)](std::byte*) mutable {
            Block returned = std::move(lent);
            if (const std::shared_ptr<Block> kept = home.lock()) {
              const ProcessLock lock;
              std::swap(*kept, returned);
            }
          }};
}

}  // namespace tilewise
