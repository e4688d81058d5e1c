#include "model/ort/heap.hpp"

#include <cstring>
#include <new>

namespace tilewise {
namespace {

// A block's size lies before it, in a header that keeps the block aligned.
constexpr Index kHeaderBytes = 64;
constexpr std::align_val_t kAlignment{kHeaderBytes};

}  // namespace

// Counts the bytes as in use. Null if they need a fresh block.
std::byte* Heap::reuse(Index bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > limit_ - in_use_) {
    ++overflows_;
    throw std::bad_alloc();
  }
  const auto idle = idle_.extract(bytes);
  if (idle) idle_bytes_ -= bytes;
  // Idle blocks may not raise the memory held far above the most that was ever in use.
  if (!idle) drop_idle(std::min(limit_, 2 * peak_) - in_use_ - bytes);
  peak_ = std::max(peak_, in_use_ += bytes);
  return idle ? idle.mapped() : nullptr;
}

void* Heap::allocate(Index bytes) {
  if (std::byte* block = reuse(bytes)) return block + kHeaderBytes;
  const bool is_supplied = !supply_ || supply_(bytes);  // It may call `trim`.
  void* block =
      is_supplied ? operator new(kHeaderBytes + bytes, kAlignment, std::nothrow) : nullptr;
  if (block == nullptr) {
    if (is_supplied && supply_) supply_(-bytes);
    const std::lock_guard lock(mutex_);
    in_use_ -= bytes;
    peak_ = in_use_;
    ++overflows_;
    throw std::bad_alloc();
  }
  std::memcpy(block, &bytes, sizeof bytes);
  return static_cast<std::byte*>(block) + kHeaderBytes;
}

void Heap::release(void* memory) {
  if (memory == nullptr) return;
  std::byte* block = static_cast<std::byte*>(memory) - kHeaderBytes;
  Index bytes = 0;
  std::memcpy(&bytes, block, sizeof bytes);
  const std::lock_guard lock(mutex_);
  in_use_ -= bytes;
  try {
    idle_.emplace(bytes, block);
    idle_bytes_ += bytes;
  } catch (const std::bad_alloc&) {
    give_back(block, bytes);
  }
}

void Heap::give_back(std::byte* block, Index bytes) {
  operator delete(block, kAlignment);
  if (supply_) supply_(-bytes);
}

bool Heap::trim() {
  const std::lock_guard lock(mutex_);
  const bool had_any = !idle_.empty();
  drop_idle(0);
  return had_any;
}

Index Heap::peak() const {
  const std::lock_guard lock(mutex_);
  return peak_;
}

Index Heap::overflows() const {
  const std::lock_guard lock(mutex_);
  return overflows_;
}

void Heap::drop_idle(Index keep) {
  while (!idle_.empty() && idle_bytes_ >= keep) {
    const auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    give_back(largest.mapped(), largest.key());
  }
}

}  // namespace tilewise
