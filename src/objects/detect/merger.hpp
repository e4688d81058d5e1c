#pragma once

#include <functional>

#include "objects/detect/detection.hpp"

namespace tilewise::objects {

/// Merges the boxes that overlapping windows found for one object, a row of windows at a time. As
/// in SAHI's GREEDYNMM, each box claims, by falling score, those of its class that share much of
/// the smaller one's area, and grows to hold them. It claims at most one from each other window, as
/// a model's boxes in one window are different objects.
class Merger {
 public:
  /// The memory that it needs for each box that it holds.
  static constexpr Index kBytesPerBox = 4 * sizeof(Detection);

  explicit Merger(double least_share) : least_share_(least_share) {}

  void add(const Detection& box) { boxes_.push_back(box); }
  Index size() const { return std::ssize(boxes_); }

  /// Merges and hands over, from the top down, the boxes that none below `top` can affect.
  void flush(double top, const std::function<void(const Detection&)>& take);

 private:
  enum class State : std::uint8_t { ready, waiting, taken };

  bool match(const Detection& a, const Detection& b) const;
  /// Returns the boxes that are ready and match this one.
  std::vector<size_t> matches_of(const Detection& box) const;
  void keep_waiting(double top);
  Detection merged(size_t keeper);

  double least_share_;
  std::vector<Detection> boxes_;  // In `flush`, by their centres from left to right.
  std::vector<State> states_;
  double widest_ = 0;  // Half of the widest box.
};

}  // namespace tilewise::objects
