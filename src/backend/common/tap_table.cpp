#include "backend/common/tap_table.hpp"

namespace tilewise {

TapTable forward_taps(const Resample& op, int axis, Interval out) {
  TapTable table;
  for (Index i = out.begin; i < out.end; ++i) {
    op.axes[axis].append_taps(i, table.taps);
    table.starts.push_back(std::ssize(table.taps));
  }
  if (!op.indices) return table;
  for (Tap& tap : table.taps) tap.weight = static_cast<float>(op.index_term(axis, tap.index));
  return table;
}

TapTable backward_taps(const Resample& op, int axis, Interval in, Interval given) {
  const Interval readers =
      given.empty() ? given : intersect(op.axes[axis].dependent_outputs(in, given.end), given);
  const TapTable forward = forward_taps(op, axis, readers);
  TapTable table = {{}, std::vector<Index>(in.size() + 1)};
  for (const Tap& tap : forward.taps) {
    if (in.contains(tap.index)) ++table.starts[tap.index - in.begin];
  }
  std::partial_sum(table.starts.begin(), table.starts.end(), table.starts.begin());
  table.taps.resize(table.starts.back());
  for (Index i = readers.size() - 1; i >= 0; --i) {
    for (const auto [index, weight] : forward.of(i)) {
      if (!in.contains(index)) continue;
      table.taps[--table.starts[index - in.begin]] = {
          readers.begin + i, op.maximum ? static_cast<float>(op.index_term(axis, index)) : weight};
    }
  }
  return table;
}

}  // namespace tilewise
