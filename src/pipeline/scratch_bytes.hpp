#pragma once

#include <optional>

#include "pipeline/job.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// An append-only store of any size. Its first bytes lie in memory, as far as the budget allows,
/// and the rest in a scratch file. Thread-safe, for ranges that do not overlap.
class ScratchBytes {
 public:
  /// Claims its memory from the job. `expected` bounds what is worth holding there.
  ScratchBytes(Job& job, Index expected);

  /// Returns the offset at which the bytes are stored.
  Index append(std::span<const std::byte> bytes);
  /// Replaces bytes that were appended.
  void write(Index offset, std::span<const std::byte> bytes);
  void read(Index offset, std::span<std::byte> bytes) const;

 private:
  /// Returns how many of the bytes from `offset` on lie in memory.
  size_t in_memory(Index offset, size_t size) const;

  Job& job_;
  const Claim& claim_;
  std::mutex mutex_;
  Index size_ = 0;
  Buffer memory_;
  std::optional<File> file_;
};

/// A fixed number of lists, such as one for each tile, whose elements lie in a ScratchBytes.
/// Threads may use different lists at once.
template <class T>
class ScratchLists {
 public:
  ScratchLists(Job& job, ScratchBytes& store, Index count) : store_(store), count_(count) {
    job.budget().reserve(count * Index{sizeof(Place)});
  }

  /// Call it after `Budget::resolve`. The lists are then empty.
  void start() { places_.resize(count_); }

  Index size_of(Index list) const { return places_[list].size; }
  /// Returns where a list's first element lies in the store.
  Index offset_of(Index list) const { return places_[list].offset; }

  void put(Index list, std::span<const T> values) {
    if (std::ssize(values) == size_of(list))
      return store_.write(offset_of(list), std::as_bytes(values));
    places_[list] = {store_.append(std::as_bytes(values)), std::ssize(values)};
  }
  void get(Index list, std::vector<T>& values) const {
    values.resize(size_of(list));
    store_.read(offset_of(list), std::as_writable_bytes(std::span(values)));
  }

 private:
  struct Place {
    Index offset = 0;
    Index size = 0;
  };

  ScratchBytes& store_;
  Index count_;
  std::vector<Place> places_;
};

}  // namespace tilewise
