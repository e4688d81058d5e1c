#include "backend/cuda/tile_blocks.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "backend/cuda/staging_stream.hpp"

namespace tilewise::cuda {
namespace {

std::shared_ptr<std::byte> borrow_block(const Gpu& gpu) {
  struct Shelf {
    std::vector<std::shared_ptr<std::byte>> idle;
    int count = 0;
  };
  static std::mutex mutex;
  static auto& shelves = *new std::map<int, Shelf>;  // Never destroyed, as the GPUs are not.

  const std::lock_guard lock(mutex);
  Shelf& shelf = shelves[gpu.number()];
  if (shelf.idle.empty()) {
    if (shelf.count == StagingStream::kMaxStreams) return nullptr;
    shelf.idle.push_back(gpu.allocate(kBlockBytes));
    ++shelf.count;
  }
  const std::shared_ptr<std::byte> block = std::move(shelf.idle.back());
  shelf.idle.pop_back();
  return {block.get(), [&shelf, block](std::byte*) {
            const std::lock_guard returning(mutex);
            shelf.idle.push_back(block);
          }};
}

}  // namespace

std::shared_ptr<std::byte> acquire_tile_block(const Gpu& gpu, Index bytes) {
  thread_local std::weak_ptr<std::byte> held;
  thread_local Index used = 0;
  const Index room = StagingStream::bytes_for(bytes);
  if (used + room > kBlockBytes) return nullptr;
  const std::shared_ptr<std::byte> block = used > 0 ? held.lock() : borrow_block(gpu);
  if (!block) return nullptr;
  held = block;
  return {block.get() + std::exchange(used, used + room),
          [block, room](std::byte*) { used -= room; }};
}

}  // namespace tilewise::cuda
