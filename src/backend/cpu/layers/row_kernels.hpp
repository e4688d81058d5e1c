#pragma once

#include <span>

#include "array/view.hpp"
#include "base/random.hpp"
#include "graph/ops/ops.hpp"

// The SIMD loops of the memory-bound layers. Each handles a run of pixels.

namespace tilewise::cpu {

/// A run of float32 pixels. An input with a stride of 0 repeats one pixel.
struct Row {
  float* data = nullptr;
  Index stride = 0;  ///< From pixel to pixel, in floats.
  Index pixels = 0;
  Index channels = 0;

  /// The part of a view's row y that lies over `columns`.
  static Row of(const View& view, Index z, Index y, Interval columns) {
    return {view.at<float>(z, y, columns.begin), view.stride[kX] / Index{sizeof(float)},
            columns.size(), view.channels};
  }
  float* operator[](Index pixel) const { return data + pixel * stride; }
  Row channel_range(Index first, Index count) const {
    return {data + first, stride, pixels, count};
  }
};

/// The rows must be dense.
void apply(const ReluClip& op, const Row& in, const Row& out);
void apply(const Activation& op, const Row& in, const Row& out);

void apply(const Softmax& op, const Row& in, const Row& out);
void apply(const ArgMax& op, const Row& in, const Row& out);
void apply(const Binary& op, const Row& left, const Row& right, const Row& out);
/// The rows hold the operator's channels from `first` on.
void apply(const ChannelAffine& op, Index first, const Row& in, const Row& out);
/// `key` is unique to the row, and `first` is the position of its first pixel.
void apply(const Dropout& op, RandomKey key, Index first, const Row& in, const Row& out);

void copy(const Row& in, const Row& out);
float dot(const float* first, const float* second, Index count);
void add_multiple(float factor, const float* from, Index count, float* to);

/// Whether a convolution's activation is too costly for its inner loop, and so is applied to its
/// output afterwards.
inline bool has_unfused_activation(const Convolution& op) {
  if (!op.activation) return false;
  if (op.activation->kind == Activation::Kind::quantize) return op.relu_clip.slope != 1;
  const bool silu = op.activation->kind == Activation::Kind::swish && op.activation->alpha == 1;
  return op.relu_clip != ReluClip{} ||
         (!silu && op.activation->kind != Activation::Kind::hard_swish);
}

/// An input row of a resampling. `data` is the pixel that column taps count from.
struct RowTap {
  const float* data = nullptr;
  float weight = 1;
};

/// Output pixel i has the column taps from `starts[i]` to `starts[i + 1]`, in each of the rows.
/// Their indices are offsets in floats. If the operator gives indices, the weights are the values
/// of `Resample::index_term`.
void resample_row(const Resample& op, std::span<const RowTap> rows, const Tap* columns,
                  const Index* starts, const Row& out);

}  // namespace tilewise::cpu
