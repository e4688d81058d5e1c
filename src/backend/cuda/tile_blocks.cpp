#include "backend/cuda/tile_blocks.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "backend/cuda/staging_stream.hpp"

namespace tilewise::cuda {
namespace {

std::shared_ptr<std::byte> acquire_block(const Gpu& gpu) {
  struct FreeList {
    std::vector<std::shared_ptr<std::byte>> idle;
    int count = 0;
  };
  static std::mutex mutex;
  static auto& free_lists = *new std::map<int, FreeList>;  // Never destroyed, as the GPUs are not.

  const std::lock_guard lock(mutex);
  FreeList& free_list = free_lists[gpu.number()];
  if (free_list.idle.empty()) {
    if (free_list.count == StagingStream::kMaxStreams) return nullptr;
    free_list.idle.push_back(gpu.allocate(kBlockBytes));
    ++free_list.count;
  }
  const std::shared_ptr<std::byte> block = std::move(free_list.idle.back());
  free_list.idle.pop_back();
  return {block.get(), [&free_list, block](std::byte*) {
            const std::lock_guard returning(mutex);
            free_list.idle.push_back(block);
          }};
}

}  // namespace

std::shared_ptr<std::byte> acquire_tile_block(const Gpu& gpu, Index bytes) {
  thread_local std::weak_ptr<std::byte> held;
  thread_local Index used = 0;
  const Index room = StagingStream::bytes_for(bytes);
  if (used + room > kBlockBytes) return nullptr;
  const std::shared_ptr<std::byte> block = used > 0 ? held.lock() : acquire_block(gpu);
  if (!block) return nullptr;
  held = block;
  return {block.get() + std::exchange(used, used + room),
          [block, room](std::byte*) { used -= room; }};
}

}  // namespace tilewise::cuda
