#include "backend/cuda/blocks.hpp"

#include <map>
#include <mutex>

#include "backend/cuda/shuttle.hpp"

namespace tilewise::cuda {

std::shared_ptr<std::byte> borrow_block(const Gpu& gpu, Index bytes) {
  struct Shelf {
    std::vector<std::shared_ptr<std::byte>> idle;
    int count = 0;
  };
  static std::mutex mutex;
  static auto& shelves = *new std::map<int, Shelf>;  // Never destroyed, as the GPUs are not.
  thread_local bool holds_one = false;

  const std::lock_guard lock(mutex);
  Shelf& shelf = shelves[gpu.number()];
  if (bytes > kBlockBytes || holds_one || (shelf.idle.empty() && shelf.count == Shuttle::kMost))
    return nullptr;
  if (shelf.idle.empty()) {
    shelf.idle.push_back(gpu.allocate(kBlockBytes));
    ++shelf.count;
  }
  const std::shared_ptr<std::byte> block = std::move(shelf.idle.back());
  shelf.idle.pop_back();
  holds_one = true;
  return {block.get(), [&shelf, block](std::byte*) {
            const std::lock_guard returning(mutex);
            shelf.idle.push_back(block);
            holds_one = false;
          }};
}

}  // namespace tilewise::cuda
