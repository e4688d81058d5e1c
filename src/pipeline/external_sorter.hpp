#pragma once

#include <optional>

#include "pipeline/job.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Sorts any number of plain values within a fixed amount of memory. Each time its buffer fills,
/// that is sorted and written to a scratch file, and at the end those chunks are merged.
template <class T>
class ExternalSorter {
 public:
  /// Claims its memory from the job. `expected` bounds the number of values worth holding there.
  ExternalSorter(Job& job, Index expected)
      : job_(job),
        claim_(job.budget().claim(std::min((expected + 1) * kSize, kLeastBytes),
                                  std::min(expected * kSize, kAmpleBytes), 0)) {}

  /// Thread-safe.
  void add(std::span<const T> values) {
    const std::lock_guard lock(mutex_);
    if (memory_.size() == 0) memory_ = job_.budget().allocate(claim_.granted);
    for (const T& value : values) {
      if (held_ == capacity()) write_chunk();
      buffer()[held_++] = value;
    }
  }

  /// Call it after the last `add`.
  void sort() {
    if (chunks_.empty()) {
      std::sort(buffer(), buffer() + held_);
      if (held_ > 0) chunks_.push_back({.loaded = {0, held_}});
      return;
    }
    write_chunk();
    share_ = capacity() / std::ssize(chunks_);
    if (share_ == 0) throw std::bad_alloc();
    for (Index i = 0; i < std::ssize(chunks_); ++i) {
      chunks_[i].slot = i * share_;
      load(chunks_[i]);
    }
    std::ranges::make_heap(chunks_, comes_later());
  }

  /// Returns the least value that is left, or null. It is valid until `pop`.
  const T* front() const {
    return chunks_.empty() ? nullptr : &buffer()[chunks_.front().loaded.begin];
  }

  void pop() {
    std::ranges::pop_heap(chunks_, comes_later());
    Chunk& chunk = chunks_.back();
    if (++chunk.loaded.begin == chunk.loaded.end && !chunk.in_file.empty()) load(chunk);
    if (chunk.loaded.empty()) return chunks_.pop_back();
    std::ranges::push_heap(chunks_, comes_later());
  }

 private:
  static constexpr Index kSize = sizeof(T);
  static constexpr Index kLeastBytes = 2 * kMiB;
  static constexpr Index kAmpleBytes = 32 * kMiB;

  // All of these count values.
  struct Chunk {
    Interval in_file;
    Interval loaded;
    Index slot = 0;  // Where its share of the buffer begins.
  };

  T* buffer() const { return memory_.as<T>(); }
  Index capacity() const { return claim_.granted / kSize; }
  auto comes_later() const {
    return [values = buffer()](const Chunk& a, const Chunk& b) {
      return values[b.loaded.begin] < values[a.loaded.begin];
    };
  }

  void write_chunk() {
    job_.check_cancelled();
    if (!file_) file_ = File::scratch(job_.resources().scratch, held_ * kSize);
    std::sort(buffer(), buffer() + held_);
    const Index begin = chunks_.empty() ? 0 : chunks_.back().in_file.end;
    file_->write(begin * kSize, bytes_at(buffer(), held_ * kSize));
    job_.count(&Report::scratch_bytes, held_ * kSize);
    chunks_.push_back({{begin, begin + std::exchange(held_, 0)}});
  }

  void load(Chunk& chunk) {
    job_.check_cancelled();
    const Index count = std::min(share_, chunk.in_file.size());
    file_.value().read(chunk.in_file.begin * kSize, bytes_at(buffer() + chunk.slot, count * kSize));
    chunk.in_file.begin += count;
    chunk.loaded = {chunk.slot, chunk.slot + count};
  }

  Job& job_;
  const Claim& claim_;
  std::mutex mutex_;
  Buffer memory_;
  Index held_ = 0;
  Index share_ = 0;            // Each chunk's part of the buffer, while they are merged.
  std::vector<Chunk> chunks_;  // While they are merged, a heap by their next values.
  std::optional<File> file_;
};

}  // namespace tilewise
