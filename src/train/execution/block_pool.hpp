#pragma once

#include <functional>
#include <memory>

#include "base/box.hpp"

namespace tilewise {

/// Hands out memory that may outlive it, and keeps the last block that came back for the next
/// request. A fresh block costs a page fault for every page, and freeing one stalls a GPU.
class BlockPool {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(Index bytes)>;

  /// Blocks larger than `bytes` are not kept.
  explicit BlockPool(Index bytes, Allocate allocate = on_host)
      : largest_(bytes), allocate_(std::move(allocate)) {}

  std::shared_ptr<std::byte> take(Index bytes) const;

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    Index bytes = 0;
  };
  static std::shared_ptr<std::byte> on_host(Index bytes);

  Index largest_;
  Allocate allocate_;
  std::shared_ptr<Block> kept_ = std::make_shared<Block>();
};

}  // namespace tilewise
