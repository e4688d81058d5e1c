#pragma once

#include "base/bytes.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Appends text to a file, through a buffer.
class TextWriter {
 public:
  static constexpr Index kBufferBytes = 128 * kKiB;

  /// The file must outlive it.
  explicit TextWriter(const File& file) : file_(file), written_(file.size()) {}

  void put(std::string_view words) {
    pending_ += words;
    if (std::ssize(pending_) >= kBufferBytes) flush();
  }
  void flush() {
    file_.write(written_, std::as_bytes(std::span(pending_)));
    written_ += std::ssize(pending_);
    pending_.clear();
  }

 private:
  const File& file_;
  Index written_;
  std::string pending_;
};

}  // namespace tilewise
