#pragma once

#include <new>
#include <vector>

namespace tilewise::cpu {

/// Aligns to a cache line, so that no SIMD load straddles two. Highway's own allocator returns null
/// when memory runs out, which std::vector does not check for.
template <class T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};

  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
  }
  void deallocate(T* memory, size_t /*count*/) { ::operator delete(memory, kAlignment); }
  bool operator==(const AlignedAllocator&) const = default;
};

template <class T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

}  // namespace tilewise::cpu
