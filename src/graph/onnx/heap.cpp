#include "graph/onnx/heap.hpp"

#include <cstring>
#include <new>

namespace tilewise {
namespace {

// A block's size lies before it, in a header that keeps the block aligned.
constexpr Index kHeaderBytes = 64;
constexpr std::align_val_t kAlignment{kHeaderBytes};

}  // namespace

void* Heap::allocate(Index bytes) {
  if (bytes > limit_ - in_use_) {
    overflowed_ = true;
    throw std::bad_alloc();
  }
  std::byte* block = nullptr;
  if (const auto idle = idle_.extract(bytes)) {
    block = idle.mapped();
    idle_bytes_ -= bytes;
  } else {
    // Idle blocks may not raise the memory held far above the most that was ever in use.
    drop_idle(std::min(limit_, 2 * peak_) - in_use_ - bytes);
    block = static_cast<std::byte*>(operator new(kHeaderBytes + bytes, kAlignment));
    std::memcpy(block, &bytes, sizeof bytes);
  }
  in_use_ += bytes;
  peak_ = std::max(peak_, in_use_);
  return block + kHeaderBytes;
}

void Heap::release(void* memory) {
  if (memory == nullptr) return;
  std::byte* block = static_cast<std::byte*>(memory) - kHeaderBytes;
  Index bytes = 0;
  std::memcpy(&bytes, block, sizeof bytes);
  in_use_ -= bytes;
  idle_bytes_ += bytes;
  idle_.emplace(bytes, block);
}

void Heap::drop_idle(Index keep) {
  while (!idle_.empty() && idle_bytes_ >= keep) {
    const auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    operator delete(largest.mapped(), kAlignment);
  }
}

}  // namespace tilewise
