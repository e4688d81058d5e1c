#pragma once

#include <span>

#include "backend/forward_ops.hpp"
#include "core/dice.hpp"
#include "core/view.hpp"

// The vector loops of the layers that do little arithmetic. Each handles a run of pixels.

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
};

/// Takes dense rows.
void apply(const Rectifier& op, const Row& in, const Row& out);
void apply(const Activation& op, const Row& in, const Row& out);
void apply(const ChannelAffine& op, const Row& in, const Row& out);
void apply(const Softmax& op, const Row& in, const Row& out);
void apply(const ArgMax& op, const Row& in, const Row& out);
void apply(const Binary& op, const Row& left, const Row& right, const Row& out);
/// The dice are the row's, and `first` is the position of its first pixel.
void apply(const Dropout& op, Dice dice, Index first, const Row& in, const Row& out);

float dot(const float* first, const float* second, Index count);
void add_multiple(float factor, const float* from, Index count, float* to);

/// Whether a convolution's activation is too long for its inner loop, and is applied to its output.
inline bool activates_later(const Convolution& op) {
  if (!op.activation) return false;
  const bool silu = op.activation->kind == Activation::Kind::swish && op.activation->alpha == 1;
  return op.rectifier != Rectifier{} ||
         (!silu && op.activation->kind != Activation::Kind::hard_swish);
}

/// An input row of a resampling. `data` is the pixel that column taps count from.
struct RowTap {
  const float* data = nullptr;
  float weight = 1;
};

/// Output pixel i has the column taps from `starts[i]` to `starts[i + 1]`, in each of the rows.
/// Their indices are offsets in floats. For places, the weights are those of `Resample::place`.
void resample_row(const Resample& op, std::span<const RowTap> rows, const Tap* columns,
                  const Index* starts, const Row& out);

}  // namespace tilewise::cpu
