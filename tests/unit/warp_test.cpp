#include <gtest/gtest.h>

#include <random>

#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/image/pixel_kernels.hpp"
#include "backend/device.hpp"
#include "pipeline/run.hpp"
#include "pipeline/transfer.hpp"
#include "simd_targets.hpp"
#include "support.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

// Vectors are stored whole, so their excess could reach pixels that belong to another thread.
void check_shifted_bytes(Device& device, int channels, Index end) {
  const Box all = Box::of({1, 4, 300});
  const Box box = {{{{0, 1}, {1, 3}, {100, end}}}};
  const Warp warp = {.to_source = Affine::shifting({0, 0.25, 0.5})};
  const Box from = warp.source_box(all);
  std::vector<uint8_t> given(from.volume() * channels + Pages::kReadSlack);
  std::vector<uint8_t> made(all.volume() * channels, 255);
  std::vector wanted = made;
  const View source = View::dense(given.data(), DType::u8, channels, from);
  const View expected = View::dense(wanted.data(), DType::u8, channels, all).crop(box);
  // Rows are alike, and values are even, so a blend is the exact mean of two neighbours.
  const auto value = [](Index x, int c) { return 2 * ((x * x + 31 * Index{c}) % 127); };
  const auto paint = [&](const View& view, Index right) {
    for_each_row(view.box, [&](Index z, Index y) {
      for (Index x = view.box[kX].begin; x < view.box[kX].end; ++x) {
        for (int c = 0; c < channels; ++c)
          view.at<uint8_t>(z, y, x)[c] =
              static_cast<uint8_t>((value(x, c) + value(x + right, c)) / 2);
      }
    });
  };
  paint(source, 0);
  paint(expected, 1);
  device.warp(warp, source, View::dense(made.data(), DType::u8, channels, all).crop(box));
  EXPECT_EQ(made, wanted) << cpu::simd_target() << ", " << channels << " channels, to " << end;
}

TEST(Warp, BytesFillTheirBoxAndNoMoreOnEveryTarget) {
  for (const std::string& target : cpu::simd_targets()) {
    cpu::use_simd_target(target);
    Job job(resources_of(kGiB));
    const auto device = open_device(job);
    for (int channels = 1; channels <= 4; ++channels) {
      for (Index end = 101; end < 200 && !HasFailure(); ++end)
        check_shifted_bytes(*device, channels, end);
    }
  }
  cpu::use_simd_target(cpu::simd_targets().front());
}

// A chain of one identity moves nothing, and makes the warp take the general kernel.
void check_separable(std::mt19937& random) {
  const auto pick = [&]<class T>(std::initializer_list<T> from) {
    return from.begin()[random() % from.size()];
  };
  const DType dtype = pick({DType::u8, DType::u16, DType::i16, DType::f32});
  const int channels = pick({1, 2, 3, 3, 4, 5, 9});
  Warp warp = {.interpolation = pick({Interpolation::nearest, Interpolation::linear,
                                      Interpolation::cubic, Interpolation::lanczos})};
  for (int a = pick({+kZ, +kY, +kY}); a <= kX; ++a) {
    const double step = pick({-1.0, 1.0, 0.3, -0.77, 2.7});
    warp.to_source.rows[a][a] = step;
    warp.to_source.rows[a][Affine::kShift] = pick({0.0, 0.5, -3.3});
    if (warp.interpolation != Interpolation::nearest) warp.widening[a] = std::max(step, 1.0);
  }
  const Box all = Box::of({3, 9, 600});
  const Box box = {{{{1, 3}, {1, 8}, {7, 7 + pick({1, 5, 16, 33, 257, 580})}}}};
  const Box from = warp.source_box(box);
  const Index pixel_bytes = channels * size_of(dtype);
  std::vector<uint8_t> given(from.volume() * pixel_bytes + Pages::kReadSlack);
  for (uint8_t& byte : given) byte = random() & (dtype == DType::f32 ? 0xbf : 0xff);  // Finite.
  if (dtype == DType::f32 && random() % 2 == 0) {  // Sums of -0 show what they started from.
    for (size_t i = 0; i < given.size() / 2; ++i) given[i] = i % 4 == 3 ? 0x80 : 0;
  }
  const auto result = [&] {
    std::vector<uint8_t> made(all.volume() * pixel_bytes, 1);
    cpu::warp_any(warp, View::dense(given.data(), dtype, channels, from),
                  View::dense(made.data(), dtype, channels, all).crop(box));
    return made;
  };
  ASSERT_TRUE(warp.is_separable());
  const std::vector<uint8_t> separable = result();
  warp.chain = {Affine{}};
  ASSERT_FALSE(warp.is_separable());
  EXPECT_TRUE(separable == result()) << cpu::simd_target() << ", " << pixel_bytes << " bytes";
}

TEST(Warp, SeparableKernelsGiveTheGeneralOnesBitsOnEveryTarget) {
  std::mt19937 random(0);
  for (const std::string& target : cpu::simd_targets()) {
    cpu::use_simd_target(target);
    for (int i = 0; i < 200 && !HasFailure(); ++i) check_separable(random);
  }
  cpu::use_simd_target(cpu::simd_targets().front());
}

TEST(Warp, OneThreadCanBeCancelledWithinAHeavyBox) {
  const ArrayPtr image = random_image(2000, 2000, 1, 0);
  ArrayInfo small = image->info();
  small.extent = {1, 180, 180};
  const Warp warp = {
      .to_source = Affine::shifting({0, 100, 100})
                       .compose(Affine::of_columns({1, 0, 0}, {0, 10, 0}, {0, 0, 10})),
      .interpolation = Interpolation::lanczos,
      .widening = {1, 10, 10}};
  const ArrayPtr shrunk = warped(image, warp, Border::constant, small);
  std::vector<float> out(small.box().volume(), NAN);
  Resources resources = resources_of(kGiB, 1);
  resources.cancelled = [&] { return !std::isnan(out.front()); };
  const auto sink = std::make_shared<MemorySink>(small, small.view(out.data(), small.box()));
  EXPECT_THROW(run_job(resources, [&](Job& job) { return plan_transfer(job, *shrunk, sink, ""); }),
               Error);
  EXPECT_FALSE(std::isnan(out.front()));
  EXPECT_TRUE(std::isnan(out.back()));
}

}  // namespace
}  // namespace tilewise
