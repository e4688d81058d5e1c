#include "graph/ops/rules.hpp"

#include "base/error.hpp"

namespace tilewise {

InputRanges AxisRelation::required_input(Interval out, Index input_size) const {
  if (const auto* window = std::get_if<SlidingWindow>(&rule))
    return {
        intersect(transposed ? window->covering(out) : window->covered_by(out), {0, input_size})};
  if (const auto* map = std::get_if<const AxisMap*>(&rule))
    return transposed ? InputRanges{(*map)->dependent_outputs(out, input_size)}
                      : (*map)->required_input(out);
  return {out};
}

bool AxisRelation::is_shift_invariant(Index by, Index input_by) const {
  if (transposed) std::swap(by, input_by);
  if (const auto* window = std::get_if<SlidingWindow>(&rule))
    return by * window->stride == input_by;
  const auto* map = std::get_if<const AxisMap*>(&rule);
  if (map == nullptr) return by == input_by;
  if (const auto* pool = std::get_if<PoolMap>(&(*map)->rule))
    return by * pool->window.stride == input_by;
  if (const auto* resize = std::get_if<ResizeMap>(&(*map)->rule))
    return by * resize->slope == input_by * resize->divisor;
  return by == input_by && std::get<PadMap>((*map)->rule).border != Border::wrap;
}

std::string describe_windows(const std::array<SlidingWindow, 3>& windows) {
  const auto list = [&](Index SlidingWindow::* member) {
    std::vector<Index> sides = {windows[kX].*member, windows[kY].*member};
    if (windows[kZ].*member != 1) sides.push_back(windows[kZ].*member);
    return join(sides, "x");
  };
  const auto unless_one = [&](std::string_view sign, Index SlidingWindow::* member) {
    return list(member) == "1x1" ? "" : text("{}{}", sign, list(member));
  };
  return list(&SlidingWindow::kernel) + unless_one(" stride ", &SlidingWindow::stride) +
         unless_one(" dilation ", &SlidingWindow::dilation);
}

}  // namespace tilewise
