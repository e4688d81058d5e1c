#include "inference/window_grid.hpp"

#include <cmath>
#include <ranges>

namespace tilewise {
namespace {

constexpr double kUsualOverlap = 0.25;
constexpr double kGaussianWidth = 0.125;  // Its standard deviation, as a share of the window.
constexpr double kTolerance = 1e-6;       // For strides such as a third.

// For each pixel of the output, that of the window's pixel under its centre.
std::vector<float> weights_along(Index window, Index patch, Blend blend) {
  std::vector<float> weights(patch, 1);
  for (Index i = 0; i < patch && blend == Blend::gaussian; ++i) {
    const Index under = (2 * i + 1) * window / (2 * patch);
    const auto length = static_cast<double>(window);
    const double distance =
        (static_cast<double>(under) - (length - 1) / 2) / (kGaussianWidth * length);
    weights[i] = static_cast<float>(std::exp(-distance * distance / 2));
  }
  return weights;
}

Index scaled_down(Index length, double stride) {
  return static_cast<Index>(std::floor(static_cast<double>(length) / stride + kTolerance));
}

}  // namespace

WindowGrid::WindowGrid(const Extent& image, const Extent& window, const OutputGeometry& patch,
                       const InferOptions& options)
    : image_(image),
      window_(window),
      patch_(patch.extent),
      output_stride_(patch.stride),
      result_(patch) {
  const double overlap = options.overlap.value_or(is_heat_map() ? 0 : kUsualOverlap);
  result_.global = false;
  for (const int a : kAxes) {
    // A network that crops its input covers less than its window.
    auto covered = static_cast<double>(window[a]);
    if (!is_heat_map())
      covered = std::min(covered, static_cast<double>(patch_[a]) * output_stride_[a] + kTolerance);
    window_stride_[a] = std::max<Index>(static_cast<Index>(covered * (1 - overlap)), 1);
    if (!is_heat_map() && output_stride_[a] == std::floor(output_stride_[a]))
      alignment_[a] = static_cast<Index>(output_stride_[a]);
    window_stride_[a] = std::max(window_stride_[a] / alignment_[a], Index{1}) * alignment_[a];
    counts_[a] =
        1 + ceil_div(std::max<Index>(image[a] - window[a], 0) / alignment_[a] * alignment_[a],
                     window_stride_[a]);
    weights_[a] = weights_along(window[a], patch_[a], options.blend.value_or(Blend::constant));
    if (is_heat_map()) {
      result_.extent[a] = counts_[a];
      result_.stride[a] = static_cast<double>(window_stride_[a]);
      result_.offset[a] = static_cast<double>(window[a] - window_stride_[a]) / 2;
    } else {
      result_.extent[a] =
          std::max<Index>(scaled_down(image[a] - window[a], output_stride_[a]) + patch_[a], 1);
    }
  }
}

// A small image lies in the middle of its one window.
Index WindowGrid::input_start(int axis, Index number) const {
  if (is_heat_map()) return number * window_stride_[axis];
  const Index spare = image_[axis] - window_[axis];
  return (spare < 0 ? spare / 2 : std::min(number * window_stride_[axis], spare)) /
         alignment_[axis] * alignment_[axis];
}

Index WindowGrid::output_start(int axis, Index number) const {
  if (is_heat_map()) return number;
  const Index start = input_start(axis, number);
  return start < 0 ? -std::min(scaled_down(-start, output_stride_[axis]),
                               patch_[axis] - result_.extent[axis])
                   : scaled_down(start, output_stride_[axis]);
}

Box WindowGrid::touching(const Box& box) const {
  Box numbers;
  for (const int a : kAxes) {
    const auto all = std::views::iota(Index{0}, counts_[a]);
    const auto first_from = [&](Index position) {
      const auto before = [&](Index number) { return output_start(a, number) < position; };
      return static_cast<Index>(std::ranges::partition_point(all, before) - all.begin());
    };
    numbers[a] = {first_from(box[a].begin - patch_[a] + 1), first_from(box[a].end)};
  }
  return numbers;
}

Box WindowGrid::input_of(const Box& numbers) const {
  Box box;
  for (const int a : kAxes)
    box[a] = {input_start(a, numbers[a].begin), input_start(a, numbers[a].end - 1) + window_[a]};
  return box;
}

Point WindowGrid::output_origin(const Point& number) const {
  return {output_start(kZ, number[kZ]), output_start(kY, number[kY]), output_start(kX, number[kX])};
}

}  // namespace tilewise
