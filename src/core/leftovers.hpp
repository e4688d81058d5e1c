#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "core/pages.hpp"

namespace tilewise {

/// Says what a block of memory holds: what it was made from, and how.
struct Label {
  std::weak_ptr<const void> source;
  std::string recipe;

  bool operator==(const Label& other) const {
    return !source.owner_before(other.source) && !other.source.owner_before(source) &&
           recipe == other.recipe;
  }
};

/// Blocks that were freed, and stay mapped for whoever asks for the like next. Thread-safe.
class Leftovers {
 public:
  void put(Pages pages, Label label);
  /// Empty if there are none.
  Pages take(Index bytes, const Label& label);
  /// Gives the oldest back to the system, until no more than this is left.
  void trim(Index most_bytes);

 private:
  std::mutex mutex_;
  std::deque<std::pair<Pages, Label>> blocks_;
  Index bytes_ = 0;
};

}  // namespace tilewise
