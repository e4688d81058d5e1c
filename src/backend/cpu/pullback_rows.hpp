#pragma once

#include "backend/cpu/row_kernels.hpp"

// The loops of `Pullback`. Each handles a run of pixels.

namespace tilewise::cpu {

// These take dense rows.
void pull_back(const Rectifier& op, const Row& dy, const Row& y, const Row& dx);
void pull_back(const Activation& op, const Row& dy, const Row& x, const Row& dx);

void pull_back(const ChannelAffine& op, const Row& dy, const Row& x, const Row& dx);
void pull_back(const Softmax& op, const Row& dy, const Row& y, const Row& dx);
void pull_back(const ChannelPool& op, const Row& dy, const Row& x, const Row& dx);
/// With the moments of each pixel's own channels.
void pull_back(const Standardize& op, const Row& dy, const Row& x, const Row& dx);

/// dx = direct dy - share (level + slope (x - mean)), for each channel.
struct Unstandardize {
  /// The arguments are one sample's, as `Pullback` has them.
  Unstandardize(const Standardize& op, const float* moments, const float* products);

  const float* mean;
  std::vector<float> direct;
  std::vector<float> level;
  std::vector<float> slope;
};
void pull_back(const Unstandardize& op, const Row& dy, const Row& x, const Row& share,
               const Row& dx);

/// A row of a maximum's output that reads the row being made.
struct PlacedRow {
  const float* dy = nullptr;
  const float* places = nullptr;
};
/// The taps are as for `resample_row`, and a column tap's weight is its pixel's part of the place.
/// `place` is the row's part.
void pull_back_maximum(std::span<const PlacedRow> rows, const Tap* columns, const Index* starts,
                       float place, const Row& dx);

}  // namespace tilewise::cpu
