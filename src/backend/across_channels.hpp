#pragma once

#include <cmath>

#include "backend/forward_ops.hpp"
#include "core/dice.hpp"
#include "core/dtype.hpp"

// What the layers that have no vector loop do to one pixel, on every device. `Values` acts as a
// pointer to its floats.

namespace tilewise {

/// The first of equals.
template <class Values>
TILEWISE_ANYWHERE Index index_of_largest(Values values, Index count) {
  Index best = 0;
  for (Index c = 1; c < count; ++c) best = values[best] < values[c] ? c : best;
  return best;
}

/// The dice are those of the value.
constexpr float dropped(const Dropout& op, Dice dice, float value) {
  return dice.uniform() < op.share ? 0 : value * (1 / (1 - op.share));
}

template <class Values>
TILEWISE_ANYWHERE void pull_back_pixel(const Softmax& op, Index channels, Values dy, Values y,
                                       Values dx) {
  double total = 0;
  for (Index c = 0; c < channels; ++c) total += op.logarithm ? dy[c] : dy[c] * y[c];
  for (Index c = 0; c < channels; ++c)
    dx[c] =
        static_cast<float>(op.logarithm ? dy[c] - std::exp(y[c]) * total : y[c] * (dy[c] - total));
}

template <class Values>
TILEWISE_ANYWHERE void pull_back_group(const ChannelPool& op, Index group, float dy, Values x,
                                       Values dx) {
  for (Index c = 0; c < group; ++c) dx[c] = op.maximum ? 0 : dy / static_cast<float>(group);
  if (op.maximum) dx[index_of_largest(x, group)] = dy;
}

/// For a Standardize by the moments of the group's own channels.
template <class Gains, class Values>
TILEWISE_ANYWHERE void unstandardize_group(Index group, float epsilon, Gains gain, Values dy,
                                           Values x, Values dx) {
  const auto mean_of = [&](auto value) {
    double sum = 0;
    for (Index c = 0; c < group; ++c) sum += value(c);
    return sum / static_cast<double>(group);
  };
  const double mean = mean_of([&](Index c) { return x[c]; });
  const auto centred = [&](Index c) { return x[c] - mean; };
  const auto scaled = [&](Index c) { return double{dy[c]} * gain[c]; };
  const double variance = mean_of([&](Index c) { return centred(c) * centred(c); }) + epsilon;
  const double level = mean_of(scaled);
  const double slope = mean_of([&](Index c) { return scaled(c) * centred(c); }) / variance;
  const double factor = 1 / std::sqrt(variance);
  for (Index c = 0; c < group; ++c)
    dx[c] = static_cast<float>(factor * (scaled(c) - level - slope * centred(c)));
}

}  // namespace tilewise
