#pragma once

#include <string>

#include "base/bytes.hpp"
#include "memory/budget.hpp"
#include "serve/status.hpp"

namespace tilewise::serve {

/// A part of the server's memory budget. A request that does not fit gets HTTP status 503.
class MemoryPool final : public ByteCounter {
 public:
  /// `purpose` and `flag` are for messages.
  MemoryPool(std::string purpose, std::string flag, Index limit, Reclaim reclaim = {})
      : ByteCounter(limit, std::move(reclaim)),
        purpose_(std::move(purpose)),
        flag_(std::move(flag)) {}

  const std::string& purpose() const { return purpose_; }

 private:
  void refuse(Index bytes) const override {
    serve::refuse(Status::unavailable,
                  "this needs {} more, and {} of the {} for {} are in use; {}raise {}",
                  format_bytes(bytes), format_bytes(used()), format_bytes(limit()), purpose_,
                  bytes > limit() ? "" : "try again later, or ", flag_);
  }

  const std::string purpose_;
  const std::string flag_;
};

}  // namespace tilewise::serve
