#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/bytes.hpp"

namespace tilewise {

/// Uninitialised memory from the system, aligned to a cache line.
class Pages {
 public:
  /// Vector code may read this far past the end.
  static constexpr Index kReadSlack = 64;
  /// Blocks from this size on bypass malloc, which might keep them resident after they are freed.
  static constexpr Index kLarge = 256 * kKiB;

  Pages() = default;
  /// The result is empty if the allocation fails.
  explicit Pages(Index bytes);

  std::byte* data() const { return memory_.get(); }
  Index size() const { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Release {
    Index bytes;
    void operator()(std::byte* memory) const;
  };
  std::unique_ptr<std::byte, Release> memory_;
};

/// Takes the pages of a mapped file out of the resident memory. They are read again when touched.
void drop_mapped_pages(std::span<std::byte> mapping);

}  // namespace tilewise
