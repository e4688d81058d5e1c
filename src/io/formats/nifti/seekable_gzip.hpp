#pragma once

#include <deque>
#include <memory>

#include "io/codecs/byte_stream.hpp"
#include "io/open.hpp"
#include "pipeline/job.hpp"
#include "platform/process_lock.hpp"

namespace tilewise::nifti {

/// A gzipped file that remembers a few places in it, so that each time point is not inflated from
/// the file's start. Thread-safe.
class SeekableGzip {
 public:
  /// What it holds, and one stream.
  static constexpr Index kWorkingBytes = 4 * ByteStream::kWorkingBytes;

  explicit SeekableGzip(SharedFile file) : file_(std::move(file)) {}

  const File& file() const { return *file_; }

  std::unique_ptr<ByteStream> open_at(const Job& job, Index position) {
    std::shared_ptr<const ByteStream> nearest;
    {
      const ProcessLock lock;
      for (const auto& known : checkpoints_) {
        if (known->position() <= position && (!nearest || known->position() > nearest->position()))
          nearest = known;
      }
    }
    auto stream =
        nearest ? std::make_unique<ByteStream>(*nearest) : std::make_unique<ByteStream>(*file_);
    if (stream->position() == position) return stream;
    while (!stream->skip_towards(position)) job.check_cancelled();
    remember(*stream);
    return stream;
  }

  void remember(const ByteStream& stream) {
    constexpr size_t kMostCheckpoints = 3;
    auto copy = std::make_shared<const ByteStream>(stream);
    const ProcessLock lock;
    std::erase_if(checkpoints_,
                  [&](const auto& known) { return known->position() == stream.position(); });
    checkpoints_.push_back(std::move(copy));
    if (checkpoints_.size() > kMostCheckpoints) checkpoints_.pop_front();
  }

  /// Reads on to the checksum, which covers all that came before, unless some stream has done so.
  void verify_rest(const Job& job, ByteStream& stream) {
    if (is_verified_) return;
    while (!stream.skip_towards_end()) job.check_cancelled();
    is_verified_ = true;
  }

 private:
  SharedFile file_;
  std::atomic<bool> is_verified_ = false;
  std::deque<std::shared_ptr<const ByteStream>> checkpoints_;
};

}  // namespace tilewise::nifti
