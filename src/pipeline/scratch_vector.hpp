#pragma once

#include <optional>

#include "pipeline/job.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// An unbounded array of fixed-size pages. Those that the budget cannot hold go to a scratch file.
class ScratchPages {
 public:
  static constexpr Index kPageBytes = 4 * kKiB;

  /// Claims its memory from the job.
  explicit ScratchPages(Job& job);

  /// The pointer is valid until the next call.
  std::byte* operator[](Index page) {
    const Index slot = slots_.empty() ? -1 : page % std::ssize(slots_);
    return slot >= 0 && slots_[slot] == page ? memory_.data() + slot * kPageBytes : fetch(page);
  }

 private:
  std::byte* fetch(Index page);

  Job& job_;
  const Claim& claim_;
  Buffer memory_;
  std::vector<Index> slots_;  // The page in each slot, or -1. The cache is direct-mapped.
  std::optional<File> file_;
  Index file_pages_ = 0;
};

/// A vector of any length that pages to a scratch file, and so needs a fixed amount of memory.
/// Access to neighbouring elements is cheap.
template <class T>
class ScratchVector {
 public:
  explicit ScratchVector(Job& job) : pages_(job) {}

  Index size() const { return size_; }
  void clear() { size_ = 0; }
  /// The reference is valid until the next call.
  T& operator[](Index i) { return reinterpret_cast<T*>(pages_[i / kPerPage])[i % kPerPage]; }
  /// Returns the new element's index.
  Index add(const T& value) {
    (*this)[size_] = value;
    return size_++;
  }

 private:
  static constexpr Index kPerPage = ScratchPages::kPageBytes / sizeof(T);

  ScratchPages pages_;
  Index size_ = 0;
};

}  // namespace tilewise
