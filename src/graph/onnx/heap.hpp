#pragma once

#include <map>

#include "core/box.hpp"

namespace tilewise {

/// The memory that ONNX Runtime takes on one thread. It has a limit, and reuses what is released.
class Heap {
 public:
  explicit Heap(Index limit) : limit_(limit) {}
  Heap(Heap&&) = default;
  ~Heap() { drop_idle(0); }

  /// Throws std::bad_alloc past the limit.
  void* allocate(Index bytes);
  /// Takes memory from any heap.
  void release(void* memory);

  Index in_use() const { return in_use_; }
  Index peak() const { return peak_; }
  bool overflowed() const { return overflowed_; }

 private:
  void drop_idle(Index keep);

  Index limit_;
  Index in_use_ = 0;
  Index idle_bytes_ = 0;
  Index peak_ = 0;
  bool overflowed_ = false;
  std::multimap<Index, std::byte*> idle_;  // By size.
};

}  // namespace tilewise
