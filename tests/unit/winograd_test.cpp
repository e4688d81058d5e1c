#include <gtest/gtest.h>

#include "backend/cpu/simd.hpp"
#include "backend/device.hpp"
#include "support.hpp"

namespace tilewise {
namespace {

constexpr int kBatch = 2;
constexpr Box kBox = Box::at({0, 3, 5}, {1, 22, 29});

// Joins two inputs, one of them with a NaN and an infinity, and adds a residual.
std::vector<float> convolve(int ins, int outs, Algorithm algorithm) {
  const Window padded = {.kernel = 3, .pad_begin = 1, .pad_end = 1};
  const Op op = Convolution{
      .window = {Window{}, padded, padded},
      .input_channels = {ins, 5},
      .out_channels = outs,
      .weights = std::make_shared<std::vector<float>>(random_floats((ins + 5) * outs * 9, 1)),
      .scale = random_floats(outs, 2),
      .bias = random_floats(outs, 3),
      .residual = true,
      .rectifier = {.slope = 0.5F}};
  std::vector<std::vector<float>> tensors;
  std::vector<View> views;
  for (const int channels : {ins, 5, outs, outs}) {
    tensors.push_back(random_floats(kBatch * kBox.volume() * channels, tensors.size()));
    views.push_back(View::dense(tensors.back().data(), DType::f32, channels, kBox, kBatch));
  }
  *views[1].at<float>(0, 10, 12) = NAN;
  *views[1].sample(1).at<float>(0, 23, 33) = kInfinity;

  Job job(resources_of(kGiB));
  const auto device = open_device(job);
  const Layer layer = {op, kBox.extent(), outs, kBatch};
  const std::vector<Method> methods = device->methods(layer);
  const auto workspace = device->allocate(methods.at(static_cast<int>(algorithm)).workspace_bytes);
  device->prepare(layer, algorithm)->run(std::span(views).first(3), views.back(), workspace.get());
  return tensors.back();
}

TEST(Winograd, MatchesDirectConvolutionOnEveryTarget) {
  // The widest has weights enough for the threads to share each block.
  for (const auto& [ins, outs] : {std::pair{3, 8}, {32, 32}, {19, 37}, {160, 170}}) {
    const std::vector<float> expected = convolve(ins, outs, Algorithm::direct);
    for (const std::string& target : cpu::simd_targets()) {
      cpu::use_simd_target(target);
      const std::vector<float> actual = convolve(ins, outs, Algorithm::winograd);
      for (size_t i = 0; i < actual.size(); ++i) {
        ASSERT_EQ(std::isfinite(actual[i]), std::isfinite(expected[i])) << target << ' ' << i;
        if (!std::isfinite(expected[i])) continue;
        ASSERT_NEAR(actual[i], expected[i], 1e-4 * std::sqrt(ins)) << target << ' ' << i;
      }
    }
  }
  cpu::use_simd_target(cpu::simd_targets().front());
}

}  // namespace
}  // namespace tilewise
