#include "core/leftovers.hpp"

namespace tilewise {

void Leftovers::put(Pages pages, Label label) {
  const std::lock_guard lock(mutex_);
  bytes_ += blocks_.emplace_back(std::move(pages), std::move(label)).first.size();
}

Pages Leftovers::take(Index bytes, const Label& label) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(blocks_, [&](const auto& block) {
    return block.first.size() == bytes && block.second == label;
  });
  if (found == blocks_.end()) return {};
  Pages pages = std::move(found->first);
  blocks_.erase(found);
  bytes_ -= bytes;
  return pages;
}

void Leftovers::trim(Index most_bytes) {
  const std::lock_guard lock(mutex_);
  for (; bytes_ > most_bytes && !blocks_.empty(); blocks_.pop_front())
    bytes_ -= blocks_.front().first.size();
}

}  // namespace tilewise
