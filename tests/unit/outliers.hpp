#pragma once

#include <cmath>

#include "backend/device.hpp"
#include "support.hpp"

// A convolution of noise with extreme values in it, and its result by plain loops in float64.

namespace tilewise {

/// The pixels and channels of the last sample that an extreme value fills.
struct Outlier {
  Box box;
  Interval channels;
};

class OutlierCase {
 public:
  static constexpr int kBatch = 2;
  static constexpr int kSecondIns = 3;

  /// It joins two inputs. Without a bias it is like the gradient by an input: it has no residual
  /// and no ReLU either.
  OutlierCase(int ins, int outs, const Extent& kernel, const Extent& extent, bool has_bias)
      : box_(Box::of(extent)), channels_{ins, kSecondIns, outs} {
    const auto padded = [](Index taps) {
      return SlidingWindow{.kernel = taps, .pad_begin = taps / 2, .pad_end = taps / 2};
    };
    const Index fan_in = volume(kernel) * (ins + kSecondIns);
    Convolution op = {.window = {padded(kernel[kZ]), padded(kernel[kY]), padded(kernel[kX])},
                      .input_channels = {ins, kSecondIns},
                      .out_channels = outs,
                      .weights = random_floats(fan_in * outs, 1),
                      .scale = random_floats(outs, 2),
                      .bias = has_bias ? random_floats(outs, 3) : std::vector<float>(outs),
                      .residual = has_bias,
                      .relu_clip = {.slope = has_bias ? 0.5F : 1}};
    for (float& scale : op.scale) scale *= 3 / std::sqrt(static_cast<float>(fan_in));
    op_ = op;
    for (size_t i = 0; i < (has_bias ? 3 : 2); ++i) {
      constexpr Index kSlack = 16;  // Kernels may load a vector past the end.
      tensors_.push_back(random_floats(kBatch * box_.volume() * channels_[i] + kSlack, 4 + i));
      inputs_.push_back(View::dense(tensors_[i].data(), DType::f32, channels_[i], box_, kBatch));
    }
  }

  /// Hot pixels, in all channels and in one, a block beside a black one, and a border.
  void add_outliers(float value) {
    const auto [depth, height, width] = box_.extent();
    const Interval all = {0, channels_[0]};
    fill({Box::at({0, height - 9, width - 19}, {depth, 9, 19}), all}, 0);
    fill({Box::at({depth / 2, 3, 9}, {1, 1, 1}), all}, value);
    fill({Box::at({0, 4, width - 8}, {1, 1, 1}), {all.end - 1, all.end}}, value);
    fill({Box::at({0, height - 3, width - 5}, {1, 2, 3}), all}, value);
    for (Index y = height / 2; y < height; ++y)
      fill({Box::at({0, y, 0}, {depth, 1, 1 + y - height / 2}), all}, value);
  }

  Layer layer() const {
    return {op_,
            box_.extent(),
            channels_[2],
            kBatch,
            0,
            Precision::fp32,
            static_cast<int>(inputs_.size()),
            box_.extent()};
  }
  const std::vector<View>& inputs() const { return inputs_; }
  std::vector<float> blank() const {
    return std::vector<float>(kBatch * box_.volume() * channels_[2]);
  }
  View view_of(std::vector<float>& output) const {
    return View::dense(output.data(), DType::f32, channels_[2], box_, kBatch);
  }

  /// It has NaN wherever an outlier is in the receptive field.
  std::vector<double> expected() const {
    std::vector<double> out;
    for (int n = 0; n < kBatch; ++n) {
      for_each_row(box_, [&](Index z, Index y) {
        for (Index x = 0; x < box_[kX].end; ++x) append_pixel(n, {z, y, x}, out);
      });
    }
    return out;
  }

  /// Outside the outliers' reach, as a share of the largest value there.
  static double error_of(const std::vector<float>& actual, const std::vector<double>& expected) {
    double largest = 0;
    double error = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      if (std::isnan(expected[i])) continue;
      if (!std::isfinite(actual[i])) return HUGE_VAL;
      largest = std::max(largest, std::abs(expected[i]));
      error = std::max(error, std::abs(actual[i] - expected[i]));
    }
    return error / largest;
  }

 private:
  void fill(const Outlier& outlier, float value) const {
    for_each_row(outlier.box, [&](Index z, Index y) {
      for (Index x = outlier.box[kX].begin; x < outlier.box[kX].end; ++x) {
        float* pixel = inputs_[0].sample(kBatch - 1).at<float>(z, y, x);
        std::fill(pixel + outlier.channels.begin, pixel + outlier.channels.end, value);
      }
    });
  }

  // [channel][tap], with NaN for an outlier.
  std::vector<double> window_at(int sample, const Point& at) const {
    const auto& op = std::get<Convolution>(op_);
    const auto [depth, height, width] = op.kernel();
    const Index taps = depth * height * width;
    std::vector<double> window(op.in_channels() * taps);
    for (Index tap = 0; tap < taps; ++tap) {
      const Point p = {at[kZ] + tap / width / height - depth / 2,
                       at[kY] + tap / width % height - height / 2,
                       at[kX] + tap % width - width / 2};
      Index channel = 0;
      for (size_t i = 0; i < 2 && box_.contains(Box::at(p, {1, 1, 1})); ++i) {
        const float* pixel = inputs_[i].sample(sample).at<float>(p[kZ], p[kY], p[kX]);
        for (int c = 0; c < channels_[i]; ++c)
          window[channel++ * taps + tap] = std::abs(pixel[c]) <= 1 ? pixel[c] : NAN;
      }
    }
    return window;
  }

  void append_pixel(int sample, const Point& at, std::vector<double>& out) const {
    const auto& op = std::get<Convolution>(op_);
    const std::vector<double> window = window_at(sample, at);
    for (int c = 0; c < op.out_channels; ++c) {
      double sum = std::inner_product(window.begin(), window.end(), op.filter(c, 0), 0.0);
      sum = sum * op.scale[c] + op.bias[c];
      if (op.residual) sum += inputs_[2].sample(sample).at<float>(at[kZ], at[kY], at[kX])[c];
      out.push_back(sum < 0 ? sum * op.relu_clip.slope : sum);
    }
  }

  Box box_;
  std::array<int, 3> channels_;  // Of the two inputs, and of the output.
  Op op_;
  std::vector<std::vector<float>> tensors_;
  std::vector<View> inputs_;
};

/// The small ones lie on both sides of the limit at which pixels are convolved again.
inline constexpr float kOutliers[] = {10,    -30,   100,    -300,     1e3F, -9999,
                                      65535, 1e20F, -1e30F, -3.4e38F, NAN};

}  // namespace tilewise
