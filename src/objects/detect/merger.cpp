#include "objects/detect/merger.hpp"

#include <numeric>

namespace tilewise::objects {

bool Merger::match(const Detection& a, const Detection& b) const {
  return a.label == b.label &&
         intersection_area(a, b) > least_share_ * std::min(a.area(), b.area());
}

std::vector<size_t> Merger::matches_of(const Detection& box) const {
  const double range = box.half_sides()[1] + widest_;
  std::vector<size_t> found;
  for (size_t i =
           std::ranges::lower_bound(boxes_, box.x - range, {}, &Detection::x) - boxes_.begin();
       i < boxes_.size() && boxes_[i].x < box.x + range; ++i) {
    if (states_[i] == State::ready && boxes_[i].window != box.window && match(box, boxes_[i]))
      found.push_back(i);
  }
  return found;
}

// A box waits if it reaches below `top`, or if it matches one that waits.
void Merger::keep_waiting(double top) {
  std::vector<size_t> stack;
  const auto wait = [&](size_t i) {
    states_[i] = State::waiting;
    stack.push_back(i);
  };
  for (size_t i = 0; i < boxes_.size(); ++i) {
    if (boxes_[i].y + boxes_[i].half_sides()[0] > top) wait(i);
  }
  while (!stack.empty()) {
    const size_t next = stack.back();
    stack.pop_back();
    std::ranges::for_each(matches_of(boxes_[next]), wait);
  }
}

Detection Merger::merged(size_t keeper) {
  const Detection& own = boxes_[keeper];
  states_[keeper] = State::taken;
  std::vector<size_t> matches = matches_of(own);
  std::ranges::sort(matches, {}, [&](size_t i) {
    return std::tuple(boxes_[i].window, -intersection_over_union(own, boxes_[i]), i);
  });
  Detection result = own;
  Index last_window = own.window;
  for (const size_t i : matches) {
    if (std::exchange(last_window, boxes_[i].window) == boxes_[i].window) continue;
    states_[i] = State::taken;
    result = enclosing(result, boxes_[i]);
  }
  return result;
}

void Merger::flush(double top, const std::function<void(const Detection&)>& take) {
  std::ranges::sort(boxes_, {}, [](const Detection& box) {
    return std::tie(box.x, box.y, box.window, box.label, box.score, box.width, box.height);
  });
  states_.assign(boxes_.size(), State::ready);
  widest_ = 0;
  for (const Detection& box : boxes_) widest_ = std::max(widest_, box.half_sides()[1]);
  keep_waiting(top);
  std::vector<size_t> order(boxes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-boxes_[i].score, i); });
  std::vector<Detection> done;
  for (const size_t i : order) {
    if (states_[i] == State::ready) done.push_back(merged(i));
  }
  std::ranges::sort(done, {},
                    [](const Detection& box) { return std::tie(box.y, box.x, box.label); });
  std::ranges::for_each(done, take);
  std::erase_if(
      boxes_, [&](const Detection& box) { return states_[&box - boxes_.data()] == State::taken; });
}

}  // namespace tilewise::objects
