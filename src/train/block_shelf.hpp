#pragma once

#include <memory>

#include "core/budget.hpp"

namespace tilewise {

/// Hands out memory that may outlive it, and keeps the last block that came back for the next
/// request. A fresh block costs a page fault for every page.
class BlockShelf {
 public:
  /// Blocks larger than `bytes` are not kept.
  explicit BlockShelf(Index bytes) : largest_(bytes) {}

  std::shared_ptr<std::byte> take(Index bytes) const;

 private:
  struct Block {
    explicit Block(Index bytes) : budget(bytes), buffer(budget.allocate(bytes)) {}
    Budget budget;
    Buffer buffer;
  };
  using Place = std::unique_ptr<Block>;

  Index largest_;
  std::shared_ptr<Place> place_ = std::make_shared<Place>();
};

}  // namespace tilewise
