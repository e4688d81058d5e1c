#pragma once

#include <functional>

#include "array/array.hpp"
#include "image_ops/recolour.hpp"
#include "transform/lazy_statistic.hpp"

// Pointwise operations. Intensities are fractions of white (`white_of` the type), and alpha is left
// alone.

namespace tilewise {

/// Fails unless the image has red, green and blue.
void require_rgb(const ArrayInfo& info);
/// Fails if the image's pixels are class labels.
void require_intensities(const ArrayInfo& info);

/// Whether the type's largest value, or 1 for a float, is white. Signed data, such as a CT, and
/// counts of 32 bits or more lie far below that.
constexpr bool has_white(DType dtype) {
  return is_float(dtype) || dtype == DType::u8 || dtype == DType::u16;
}

/// Fails unless `has_white` is true of the image's type.
void require_white(const ArrayInfo& info);

/// Converts the values to another type. Reading fails on one that does not fit.
ArrayPtr converted(const ArrayPtr& source, DType dtype);

/// Returns the source itself, or a float32 copy if the kernels do not take its type.
ArrayPtr of_kernel_type(const ArrayPtr& source);

/// Drops the GDAL mask channel, if the source has one.
ArrayPtr without_mask(const ArrayPtr& source);

/// Multiplies each value's difference from `centre` by `factor`.
ArrayPtr adjust_contrast(const ArrayPtr& source, double factor, double centre);
ArrayPtr adjust_gamma(const ArrayPtr& source, double exponent);
/// One turn is 360 degrees.
ArrayPtr adjust_hue(const ArrayPtr& source, double turns);
/// Multiplies each channel's difference from the pixel's luma by `factor`.
ArrayPtr adjust_saturation(const ArrayPtr& source, double factor);
ArrayPtr add_noise(const ArrayPtr& source, double deviation, std::uint64_t seed);

/// Keeps the channels at `indices`, of which negative ones count from the end. Without `keep_axis`
/// there must be one index, and the result has no channel axis.
ArrayPtr select_channels(const ArrayPtr& source, std::vector<int> indices, bool keep_axis);
/// Converts the image to one channel of luma.
ArrayPtr to_grey(const ArrayPtr& source);

/// These two give class labels, as `--argmax` and `--threshold` do for a network's output.
ArrayPtr argmax_channels(const ArrayPtr& source);
ArrayPtr threshold_above(const ArrayPtr& source, double level);
/// The same, with a level that is the one value of a statistic.
ArrayPtr threshold_above(const ArrayPtr& source, const LazyStatistic<std::vector<double>>& level);

/// Compares each value with a constant, and gives labels of 0 and 1. No-data and masked pixels stay
/// invalid, unless this tests for equality or inequality with the no-data value.
ArrayPtr compared(const ArrayPtr& source, colour::Compare how);

/// Claims memory, and returns a function that computes an operation's parameters, such as image
/// statistics. That function is called after `Budget::resolve`.
using OpEstimator = std::function<std::function<Recolour::Op()>(Job&)>;

/// Applies `op` to the source's first `colours` channels. The result has the metadata `info`.
/// Consecutive calls are fused into one pass. A value that is computed from an invalid one becomes
/// the no-data value of `info`, or NaN, unless an alpha channel still marks it.
ArrayPtr recoloured(const ArrayPtr& source, OpEstimator op, int colours, ArrayInfo info);
ArrayPtr recoloured(const ArrayPtr& source, const Recolour::Op& op, int colours, ArrayInfo info);

}  // namespace tilewise
