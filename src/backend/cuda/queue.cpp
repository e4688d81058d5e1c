#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {
namespace {

struct LibrariesPool : ObjectPool<Queue::Libraries> {
  LibrariesPool() : ObjectPool([] { return Queue::Libraries{}; }) {}
};

}  // namespace

struct Queue::Blocks {
  std::shared_ptr<std::byte> take(const Gpu& gpu, Index bytes) {
    const std::lock_guard lock(mutex);
    if (auto entry = idle.extract(bytes)) return std::move(entry.mapped());
    for (; !idle.empty() && held + bytes > peak; idle.erase(std::prev(idle.end())))
      held -= idle.rbegin()->first;
    std::shared_ptr<std::byte> memory = gpu.allocate(bytes);
    peak = std::max(peak, held += bytes);
    return memory;
  }

  void put(std::shared_ptr<std::byte> memory, Index bytes, bool keeps) noexcept {
    const std::lock_guard lock(mutex);
    try {
      if (keeps) return void(idle.emplace(bytes, std::move(memory)));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the block is just freed.
    }
    held -= bytes;
  }

  std::mutex mutex;
  std::multimap<Index, std::shared_ptr<std::byte>> idle;  // By size.
  Index held = 0;                                         // The idle ones count too.
  Index peak = 0;
};

Queue::Queue(const Gpu& gpu, Job& job)
    : Stream(gpu),
      job_(job),
      libraries_(gpu.state<LibrariesPool>().acquire()),
      blocks_(std::make_shared<Blocks>()) {}

std::shared_ptr<std::byte> Queue::allocate(Index bytes) const {
  struct Held {
    Held(const Queue& queue, Index size)
        : stream(queue),
          blocks(queue.blocks_),
          keeps(queue.job_.budget().is_pooling()),
          bytes(size),
          charge(queue.job_.device_budget()->charge(size)),
          memory(blocks->take(queue.gpu(), size)) {}
    Held(const Held&) = delete;
    ~Held() {
      stream.drain();
      blocks->put(std::move(memory), bytes, keeps);
    }

    Stream stream;
    std::shared_ptr<Blocks> blocks;
    bool keeps;
    Index bytes;
    Lease charge;
    std::shared_ptr<std::byte> memory;
  };
  if (bytes == 0) return nullptr;
  const auto held = std::make_shared<Held>(*this, bytes);
  return {held, held->memory.get()};
}

}  // namespace tilewise::cuda
