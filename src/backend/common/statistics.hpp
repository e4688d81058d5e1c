#pragma once

#include "base/dtype.hpp"
#include "graph/ops/ops.hpp"

// How every device turns partial results into whole-image statistics. `Doubles` acts as a pointer.

namespace tilewise {

/// The partial result of no pixels.
constexpr double pool_identity(const GlobalPool& op) {
  return op.kind == GlobalPool::Kind::maximum ? -HUGE_VAL : 0;
}

/// One channel of the statistic of `pixels` pixels, whose `count` partial results lie one after
/// another. Each has as many channels as the statistic.
template <class Doubles>
TILEWISE_HOST_DEVICE float pooled_statistic(const GlobalPool& op, Doubles partials, Index count,
                                            Index channels, Index pixels, Index channel) {
  using Kind = GlobalPool::Kind;
  if (op.kind == Kind::sum || op.kind == Kind::sum_of_products) pixels = 1;
  const auto total = [&](Index first, Index group) {
    double result = pool_identity(op);
    for (Index i = 0; i < count; ++i) {
      for (Index c = first; c < first + group; ++c) {
        const double value = partials[i * channels + c];
        if (op.kind != Kind::maximum) {
          result += value;
        } else if (value > result || std::isnan(value)) {
          result = value;
        }
      }
    }
    return op.kind == Kind::maximum ? result : result / static_cast<double>(pixels * group);
  };
  if (op.kind != Kind::moments) return static_cast<float>(total(channel, 1));
  const Index half = channels / 2;
  const Index first = channel % half / op.group * op.group;
  const double mean = total(first, op.group);
  if (channel < half) return static_cast<float>(mean);
  const double variance = std::max(total(half + first, op.group) - mean * mean, 0.0);
  return static_cast<float>(1 / std::sqrt(variance + op.epsilon));
}

/// The partial result of a GlobalArgMax is a channel's largest value, and its priority: the
/// negative of its flat index. Both start at minus infinity.
TILEWISE_HOST_DEVICE inline void update_argmax(double value, double priority, double& best,
                                               double& best_priority) {
  if (value < best || std::isnan(value) || (value == best && priority <= best_priority)) return;
  best = value;
  best_priority = priority;
}

/// Returns the flat index of one channel's first largest value, from `count` partial results.
template <class Doubles>
TILEWISE_HOST_DEVICE Index argmax_index(Doubles partials, Index count, Index half, Index channel) {
  double best = -HUGE_VAL;
  double priority = -HUGE_VAL;
  for (Index i = 0; i < count; ++i)
    update_argmax(partials[2 * i * half + channel], partials[(2 * i + 1) * half + channel], best,
                  priority);
  return std::isinf(priority) ? 0 : static_cast<Index>(-priority);
}

}  // namespace tilewise
