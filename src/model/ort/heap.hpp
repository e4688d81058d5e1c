#pragma once

#include <map>
#include <mutex>

#include "memory/byte_counter.hpp"

namespace tilewise {

/// The allocator for ONNX Runtime's tensors. It has a limit, and reuses what is released.
/// Thread-safe.
class Heap {
 public:
  /// If there is a `pool`, all blocks count against that too, idle ones included.
  explicit Heap(Index limit, ByteCounter* pool = nullptr) : in_use_(limit), pool_(pool) {}
  Heap(const Heap&) = delete;
  ~Heap() { trim(); }

  /// Throws std::bad_alloc past the limit.
  void* allocate(Index bytes);
  /// Accepts memory that any Heap allocated. It does not throw, as destructors call it.
  void release(void* memory);
  /// Frees the idle blocks that are cached for reuse. Returns whether there were any.
  bool trim();

  Index peak() const { return in_use_.peak(); }
  /// Returns how often `allocate` has thrown.
  Index overflows() const { return overflows_; }

 private:
  std::byte* take_idle(Index bytes);
  std::byte* take_new(Index bytes);
  void give_back(std::byte* block, Index bytes);
  void drop_idle(Index keep);

  ByteCounter in_use_;
  ByteCounter* const pool_;
  std::atomic<Index> overflows_ = 0;
  std::mutex mutex_;
  Index idle_bytes_ = 0;
  std::multimap<Index, std::byte*> idle_;  // By size.
};

}  // namespace tilewise
