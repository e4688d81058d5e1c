// Every algorithm, on every instruction set, against plain loops in float64.

#include <gtest/gtest.h>

#include <map>
#include <set>

#include <ranges>
#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/gemm/matrix.hpp"
#include "backend/device.hpp"
#include "outliers.hpp"
#include "simd_targets.hpp"
#include "support.hpp"

namespace tilewise {
namespace {

constexpr int kBatch = 2;
constexpr int kSecondIns = 5;

struct CaseShape {
  int ins;
  int outs;
  Index kernel;
  Extent extent;
  Index depth = 1;
  Index dilation = 1;
  Index stride = 1;
  int groups = 0;  // If not 0, there is one input and no residual.
};

// Joins two inputs, one of them with a NaN and an infinity, and adds a residual.
class Case {
 public:
  Case(const CaseShape& shape) : box_(Box::at({0, 3, 5}, shape.extent)) {
    const auto padded = [&](Index taps) {
      const Index pad = taps / 2 * shape.dilation;
      return SlidingWindow{taps, taps > 1 ? shape.stride : 1, shape.dilation, pad, pad};
    };
    const bool joins = shape.groups == 0;
    Convolution op = {.window = {padded(shape.depth), padded(shape.kernel), padded(shape.kernel)},
                      .groups = std::max(shape.groups, 1),
                      .input_channels = {shape.ins},
                      .out_channels = shape.outs,
                      .scale = random_floats(shape.outs, 2),
                      .bias = random_floats(shape.outs, 3),
                      .residual = joins,
                      .relu_clip = {.slope = 0.5F}};
    if (joins) op.input_channels.push_back(kSecondIns);
    op.weights = random_floats(volume(op.kernel()) * op.in_channels() / op.groups * shape.outs, 1);
    Box read;
    for (const int a : kAxes) {
      read[a] = {box_[a].begin * op.window[a].stride, box_[a].end * op.window[a].stride};
    }
    const auto add_input = [&](int channels, const Box& box) {
      // Kernels may load a vector past the end, as rings have room for that.
      tensors_.push_back(random_floats(kBatch * box.volume() * channels + 16, tensors_.size()));
      views_.push_back(View::dense(tensors_.back().data(), DType::f32, channels, box, kBatch));
    };
    for (const int channels : op.input_channels) add_input(channels, read);
    const View spoilt = views_.back();
    if (joins) add_input(shape.outs, box_);
    *spoilt.at<float>(0, read[kY].begin + 1, read[kX].begin + 1) = NAN;
    *spoilt.sample(1).at<float>(0, read[kY].end - 1, read[kX].end - 2) = kInfinity;
    op_ = std::move(op);
  }

  // Multiplies each channel of the one input by a factor, and divides its weights by it.
  void scale_channels(const std::function<float(int)>& factor) {
    const auto& op = std::get<Convolution>(op_);
    const Index taps = volume(op.kernel());
    for (size_t i = 0; i < tensors_[0].size(); ++i)
      tensors_[0][i] *= factor(static_cast<int>(i % op.in_channels()));
    for (Index i = 0; i < op.weights.size(); ++i)
      op.weights.writable()[i] /= factor(static_cast<int>(i / taps % op.in_channels()));
  }
  // Makes the inputs positive, as after a ReLU, and multiplies them and the biases by a factor.
  void scale_values(float factor) {
    for (float& value : tensors_[0]) value = std::abs(value) * factor;
    for (float& bias : std::get<Convolution>(op_).bias) bias *= factor;
  }

  // Makes the first inputs so many times larger, and the first half of the outputs ignore them.
  void add_ignored_inputs(int count, float factor) {
    const auto& op = std::get<Convolution>(op_);
    const int ins = op.in_channels();
    for (size_t i = 0; i < tensors_[0].size(); ++i)
      tensors_[0][i] *= static_cast<int>(i % ins) < count ? factor : 1;
    for (Index out = 0; out < op.out_channels / 2; ++out)
      std::fill_n(&op.weights.writable()[out * ins], count, 0.0F);
  }

  // Rounds the inputs to a grid, and the weights to the whole range of int8.
  void quantize(const Grid8& grid) {
    auto& op = std::get<Convolution>(op_);
    op.input_grid = grid;
    for (std::vector<float>& tensor : tensors_) {
      for (float& value : tensor) {
        const float step = std::isfinite(value) ? std::round(value * 200 + 200) : 0;
        value = grid.scale * (std::clamp(step, 0.0F, Grid8::kLast) - grid.zero_point);
      }
    }
    for (Index i = 0; i < op.weights.size(); ++i)
      op.weights.writable()[i] =
          std::clamp(std::round(op.weights.writable()[i] * 200), -128.0F, 127.0F);
  }

  int outs() const { return std::get<Convolution>(op_).out_channels; }
  Layer layer(Precision precision) const {
    return {op_, box_.extent(), outs(), kBatch, 0, precision};
  }

  std::vector<float> run(const AlgorithmInfo& method, std::byte leftover = {}) const {
    Job job(resources_of(kGiB));
    const auto device = open_device(job);
    const auto kernel = device->prepare(layer(Precision::fp32), method.algorithm);
    EXPECT_EQ(job.budget().peak(), method.prepared_bytes) << method.algorithm;
    const Index bytes = method.workspace_bytes(box_.extent(), kBatch);
    const auto workspace = device->allocate(bytes);
    std::fill_n(workspace.get(), bytes, leftover);
    std::vector<float> out(kBatch * box_.volume() * outs());
    kernel->run(
        {views_, View::dense(out.data(), DType::f32, outs(), box_, kBatch), workspace.get()});
    return out;
  }

  std::vector<float> expected() const {
    std::vector<float> out;
    for (int n = 0; n < kBatch; ++n) {
      for_each_row(box_, [&](Index z, Index y) {
        for (Index x = box_[kX].begin; x < box_[kX].end; ++x) append_pixel(n, {z, y, x}, out);
      });
    }
    return out;
  }

 private:
  void append_pixel(int sample, const Point& at, std::vector<float>& out) const {
    const auto& op = std::get<Convolution>(op_);
    const auto [depth, height, width] = op.kernel();
    const Index taps = depth * height * width;
    std::vector<double> window(op.in_channels() * taps);
    for (Index tap = 0; tap < taps; ++tap) {
      Point p = {tap / width / height, tap / width % height, tap % width};
      for (const int a : kAxes)
        p[a] =
            at[a] * op.window[a].stride + (p[a] - op.window[a].kernel / 2) * op.window[a].dilation;
      if (!views_[0].box.contains(Box::at(p, {1, 1, 1}))) continue;
      for (size_t i = 0, channel = 0; i < op.input_channels.size(); ++i) {
        const float* pixel = views_[i].sample(sample).at<float>(p[kZ], p[kY], p[kX]);
        for (int c = 0; c < views_[i].channels; ++c) window[channel++ * taps + tap] = pixel[c];
      }
    }
    const Index count = std::ssize(window) / op.groups;
    for (int c = 0; c < op.out_channels; ++c) {
      const double* values = &window[c / (op.out_channels / op.groups) * count];
      double sum = std::inner_product(values, values + count, op.filter(c, 0), 0.0);
      sum = sum * op.scale[c] + op.bias[c];
      if (op.residual) sum += views_.back().sample(sample).at<float>(at[kZ], at[kY], at[kX])[c];
      out.push_back(static_cast<float>(sum < 0 ? sum / 2 : sum));
    }
  }

  Box box_;
  Op op_;
  std::vector<std::vector<float>> tensors_;
  std::vector<View> views_;
};

// As a share of the largest value. Infinite unless the same values are finite.
double error_of(const std::vector<float>& actual, const std::vector<float>& expected) {
  double largest = 0;
  double error = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) != std::isfinite(expected[i])) return HUGE_VAL;
    if (!std::isfinite(expected[i])) continue;
    largest = std::max<double>(largest, std::abs(expected[i]));
    error = std::max<double>(error, std::abs(actual[i] - expected[i]));
  }
  return error / largest;
}

// The least error shows that an algorithm rounds as its name says.
std::pair<double, double> expected_errors(const AlgorithmInfo& method) {
  if (method.algorithm.ends_with("bf16")) return {1e-4, 6e-3};
  if (method.algorithm == "gemm-int16") return {1e-6, 4e-4};
  if (method.algorithm.ends_with("int16")) return {0, 5e-3};
  return {0, method.is_less_accurate ? 2e-5 : 1e-5};
}

// Runs the test on each instruction set, and where FIP can run, once more with FIP for all sizes.
void on_every_target(const std::function<void(const std::string&)>& test) {
  for (const std::string& target : cpu::simd_targets()) {
    SCOPED_TRACE(target);
    cpu::use_simd_target(target);
    test(target);
    cpu::gemm::forces_fip = true;
    SCOPED_TRACE("with FIP");
    if (cpu::gemm::suits_fip()) test(target);
    cpu::gemm::forces_fip = false;
  }
  cpu::use_simd_target(cpu::simd_targets().front());
}

// Returns the algorithms that it ran.
std::set<Algorithm> expect_all_algorithms_to_match(const Case& one) {
  constexpr std::byte kNanByte{0xFF};
  cpu::emulates_bf16 = true;
  const std::vector<float> expected = one.expected();
  std::set<Algorithm> seen;
  on_every_target([&](const std::string& target) {
    Job job(resources_of(kGiB));
    const auto device = open_device(job);
    std::map<Algorithm, std::vector<float>> results;
    const bool lacks_units = target == "AVX3" && !cpu::has_bf16();
    std::map<Algorithm, AlgorithmInfo> methods;
    for (const Precision precision :
         {Precision::fp32, Precision::fast, lacks_units ? Precision::fp32 : Precision::bf16}) {
      for (const AlgorithmInfo& method : device->algorithms(one.layer(precision)))
        methods[method.algorithm] = method;
    }
    for (const AlgorithmInfo& method : std::views::values(methods)) {
      SCOPED_TRACE(text("{}, {} outputs", method.algorithm, one.outs()));
      const std::vector<float>& actual = results[method.algorithm] = one.run(method);
      EXPECT_EQ(error_of(one.run(method, kNanByte), actual), 0);
      const double error = error_of(actual, expected);
      const auto [least, most] = expected_errors(method);
      EXPECT_GE(error, least);
      EXPECT_LT(error, most);
      seen.insert(method.algorithm);
    }
    if (results.contains("planar-winograd")) {  // It must not always fall back.
      EXPECT_GT(error_of(results["planar-winograd"], results["planar"]), 0);
    }
  });
  return seen;
}

TEST(Convolution, EveryAlgorithmMatchesPlainLoopsOnEveryTarget) {
  std::set<Algorithm> seen;
  // The widest has weights enough for the threads to share each block.
  for (const CaseShape& shape : std::vector<CaseShape>{
           {3, 8, 3, {1, 22, 29}},
           {32, 32, 3, {1, 22, 29}},
           {19, 37, 3, {1, 13, 50}},
           {160, 170, 3, {1, 7, 9}},
           {11, 16, 3, {4, 9, 14}, 3},
           {12, 9, 1, {1, 5, 31}},
           {11, 16, 5, {1, 22, 29}},
           {8, 10, 7, {1, 22, 29}},
           {3, 8, 13, {1, 19, 22}},
           {19, 37, 3, {1, 2, 4}},
           {7, 5, 3, {1, 13, 70}},
           {3, 7, 3, {1, 13, 70}},
           {1, 3, 3, {1, 13, 70}},
           {3, 5, 3, {3, 37, 19}, 3},
           {1, 5, 3, {1, 29, 270}, 1, 3},
           {.ins = 75, .outs = 40, .kernel = 3, .extent = {1, 7, 11}, .stride = 2, .groups = 1},
           {.ins = 3, .outs = 20, .kernel = 7, .extent = {1, 6, 9}, .stride = 2, .groups = 1}})
    seen.merge(expect_all_algorithms_to_match(shape));
  for (const Algorithm name : {"direct", "planar", "planar-winograd", "gemm", "gemm-bf16",
                               "winograd-2", "winograd-4", "winograd-4x5", "fft", "unpacked"})
    EXPECT_TRUE(seen.contains(name)) << name;
  for (const Algorithm name : {"gemm-int16", "winograd-2-int16", "winograd-4-int16"})
    EXPECT_EQ(seen.contains(name), cpu::gemm::supports(cpu::gemm::Arithmetic::int16)) << name;
}

// Most values are at the ends of their ranges, where a pair of products would saturate 16 bits.
TEST(Convolution, Int8IsExactForAnyZeroPoint) {
  for (const float zero_point : {0.0F, 131.0F}) {
    for (const CaseShape& shape : {CaseShape{19, 37, 3, {1, 9, 21}},
                                   {301, 20, 1, {1, 5, 9}},
                                   {3, 8, 7, {1, 6, 9}, 1, 1, 2, 1}}) {
      Case one(shape);
      one.quantize({0.03F, zero_point});
      EXPECT_EQ(expect_all_algorithms_to_match(one).contains("gemm-int8"),
                cpu::gemm::supports(cpu::gemm::Arithmetic::int8));
    }
  }
}

TEST(Convolution, LayersOfFewOutputsMatchPlainLoops) {
  for (int outs = 1; outs <= 4; ++outs) {
    expect_all_algorithms_to_match({{21, outs, 3, {1, 5, 23}}});
    expect_all_algorithms_to_match(
        {{.ins = 35, .outs = outs, .kernel = 3, .extent = {1, 4, 15}, .groups = 1}});
  }
}

TEST(Convolution, GroupedLayersMatchPlainLoops) {
  for (const auto& [ins, outs] : {std::pair{24, 24}, {9, 40}, {16, 8}}) {
    const CaseShape shape = {
        .ins = 3 * ins, .outs = 3 * outs, .kernel = 3, .extent = {1, 13, 15}, .groups = 3};
    EXPECT_TRUE(expect_all_algorithms_to_match(shape).contains("winograd-4"));
  }
}

TEST(Convolution, LayersOfNarrowGroupsMatchPlainLoops) {
  for (const int width : {2, 3, 4, 8}) {
    for (const Index stride : {1, 2})
      expect_all_algorithms_to_match({{5 * width, 5 * width, 3, {1, 5, 25}, 1, 1, stride, 5}});
  }
}

TEST(Convolution, DepthwiseLayersMatchPlainLoops) {
  constexpr int kChannels = 21;
  for (const Index kernel : {3, 5, 7}) {
    for (const auto& [stride, dilation, depth] :
         {std::array<Index, 3>{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {1, 1, 3}}) {
      const CaseShape shape = {kChannels, kChannels, kernel, {depth, 11, 25},
                               depth,     dilation,  stride, kChannels};
      EXPECT_TRUE(expect_all_algorithms_to_match(shape).contains("depthwise"));
    }
  }
}

// FIP adds inputs to weights, which is accurate only if it first brings them to like sizes.
TEST(Convolution, AccuracyDoesNotDependOnTheScaleOfValuesOrChannels) {
  for (const Index kernel : {1, 3}) {
    for (const float factor : {1e-25F, 1e-9F, 1.0F, 3e4F, 1e25F}) {
      SCOPED_TRACE(factor);
      Case one({.ins = kernel == 1 ? 700 : 70,
                .outs = 48,
                .kernel = kernel,
                .extent = {1, 7, 13},
                .groups = 1});
      one.scale_values(factor);
      one.scale_channels([](int c) { return std::pow(10.0F, static_cast<float>(c % 7 - 3)); });
      expect_all_algorithms_to_match(one);
    }
  }
}

TEST(Convolution, LargeInputsDoNotSpoilTheOutputsThatIgnoreThem) {
  constexpr int kChannels = 128;
  for (const int count : {1, kChannels / 2}) {
    Case one({.ins = kChannels, .outs = kChannels, .kernel = 1, .extent = {1, 5, 19}, .groups = 1});
    one.scale_values(1);
    one.add_ignored_inputs(count, 1e5F);
    const auto first_half = [](std::vector<float> values) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = i % kChannels < kChannels / 2 ? values[i] : 0;
      return values;
    };
    on_every_target([&](const std::string&) {
      Job job(resources_of(kGiB));
      for (const AlgorithmInfo& method : open_device(job)->algorithms(one.layer(Precision::fp32)))
        EXPECT_LT(error_of(first_half(one.run(method)), first_half(one.expected())), 1e-5)
            << method.algorithm << count;
    });
  }
}

// Returns the algorithms that it ran.
std::set<Algorithm> expect_outliers_contained(OutlierCase& one, const std::vector<double>& expected,
                                              Precision precision) {
  Job job(resources_of(kGiB, 2));
  const auto device = open_device(job);
  Layer layer = one.layer();
  layer.precision = precision;
  std::set<Algorithm> seen;
  for (const AlgorithmInfo& method : device->algorithms(layer)) {
    const auto kernel = device->prepare(layer, method.algorithm);
    const auto workspace = device->allocate(method.workspace_bytes(layer.extent, layer.batch));
    for (const float value : kOutliers) {
      one.add_outliers(value);
      std::vector<float> actual = one.blank();
      kernel->run({one.inputs(), one.view_of(actual), workspace.get()});
      const double error = OutlierCase::error_of(actual, expected);
      EXPECT_LT(error, method.algorithm.ends_with("int16") ? 5e-3 : 5e-5)
          << method.algorithm << ' ' << layer.channels << ' ' << value;
      if (method.is_less_accurate ||
          method.algorithm.ends_with("int16")) {  // It must not convolve every pixel directly.
        EXPECT_GT(error, 1e-6) << method.algorithm << ' ' << layer.channels << ' ' << value;
      }
    }
    seen.insert(method.algorithm);
  }
  return seen;
}

TEST(Convolution, AnOutlierStaysWithinItsReceptiveField) {
  std::set<Algorithm> seen;
  // The widest has windows that are gathered in several parts.
  for (OutlierCase& one : std::array{OutlierCase(13, 32, {1, 3, 3}, {1, 23, 38}, true),
                                     OutlierCase(131, 19, {1, 3, 3}, {1, 13, 26}, false),
                                     OutlierCase(6, 9, {3, 3, 3}, {3, 15, 26}, true),
                                     OutlierCase(8, 16, {1, 5, 5}, {1, 19, 29}, false),
                                     OutlierCase(5, 8, {1, 9, 9}, {1, 27, 35}, true),
                                     OutlierCase(2, 5, {1, 3, 3}, {1, 15, 300}, true),
                                     OutlierCase(1, 1, {1, 3, 3}, {1, 23, 70}, false)}) {
    one.add_outliers(NAN);
    const std::vector<double> expected = one.expected();
    on_every_target([&](const std::string&) {
      for (const Precision precision : {Precision::fp32, Precision::fast})
        seen.merge(expect_outliers_contained(one, expected, precision));
    });
  }
  for (const Algorithm name : {"planar-winograd", "winograd-2", "winograd-4", "winograd-4-staged",
                               "winograd-6", "winograd-4x5", "winograd-4x5-staged", "fft"})
    EXPECT_TRUE(seen.contains(name)) << name;
}

}  // namespace
}  // namespace tilewise
