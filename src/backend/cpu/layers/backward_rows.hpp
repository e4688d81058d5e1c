#pragma once

#include "backend/cpu/layers/row_kernels.hpp"

// The loops of `Vjp`. Each handles a run of pixels.

namespace tilewise::cpu {

// All rows must be dense.
void backward(const ReluClip& op, const Row& dy, const Row& y, const Row& dx);
void backward(const Activation& op, const Row& dy, const Row& x, const Row& dx);

void backward(const ChannelAffine& op, const Row& dy, const Row& x, const Row& dx);
void backward(const Softmax& op, const Row& dy, const Row& y, const Row& dx);
void backward(const ChannelPool& op, const Row& dy, const Row& x, const Row& dx);
/// Uses the moments of each pixel's own channels.
void backward(const Normalize& op, const Row& dy, const Row& x, const Row& dx);

/// The per-channel coefficients of a norm's gradient: dx = direct * dy - share * (level + slope *
/// (x - mean)). `share` is the pixel's weight in the mean and variance.
struct NormalizeBackward {
  /// The arguments are those of one sample, laid out as `Vjp` describes.
  NormalizeBackward(const Normalize& op, const float* moments, const float* products);

  const float* mean;
  std::vector<float> direct;
  std::vector<float> level;
  std::vector<float> slope;
};
void backward(const NormalizeBackward& op, const Row& dy, const Row& x, const Row& share,
              const Row& dx);

/// A row of a max pool's output that reads the row being computed.
struct IndexedRow {
  const float* dy = nullptr;
  const float* indices = nullptr;
};
/// The taps are as for `resample_row`, and a column tap's weight is its pixel's
/// `Resample::index_term`. `place` is the sum of the row's index terms along z and y.
void max_pool_backward(std::span<const IndexedRow> rows, const Tap* columns, const Index* starts,
                       float place, const Row& dx);

}  // namespace tilewise::cpu
