#include "train/block_shelf.hpp"

#include "core/process_lock.hpp"

namespace tilewise {

std::shared_ptr<std::byte> BlockShelf::take(Index bytes) const {
  Place block;
  {
    const ProcessLock lock;
    block.swap(*place_);
  }
  if (block && block->buffer.size() != bytes) block.reset();
  if (!block) block = std::make_unique<Block>(bytes);

  const std::weak_ptr<Place> home = bytes <= largest_ ? place_ : nullptr;
  std::byte* const data = block->buffer.data();
  return {data, [home, lent = block.release()](std::byte*) {
            Place returned(lent);
            if (const std::shared_ptr<Place> place = home.lock()) {
              const ProcessLock lock;
              place->swap(returned);
            }
          }};
}

}  // namespace tilewise
