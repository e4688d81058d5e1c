#include <gtest/gtest.h>

#include "backend/cpu/simd.hpp"
#include "backend/device.hpp"
#include "support.hpp"

namespace tilewise {
namespace {

// Vectors are stored whole, so their excess could reach pixels that belong to another thread.
TEST(Warp, BytesStayInsideTheirBoxOnEveryTarget) {
  constexpr Index kWidth = 300;
  constexpr uint8_t kBefore = 1;
  constexpr uint8_t kSource = 200;
  const Box all = Box::of({1, 4, kWidth});
  const Warp warp = {.to_source = Affine::shifting({0, 0.25, 0.5})};
  const Box from = warp.source_box(all);
  for (const std::string& target : cpu::simd_targets()) {
    cpu::use_simd_target(target);
    Job job(resources_of(kGiB));
    const auto device = open_device(job);
    for (int channels = 1; channels <= 4; ++channels) {
      std::vector source(from.volume() * channels + Pages::kReadSlack, kSource);
      for (Index end = 101; end < 200; ++end) {
        const Box box = {{{{0, 1}, {1, 3}, {100, end}}}};
        std::vector out(all.volume() * channels, kBefore);
        std::vector expected = out;
        fill_pixels(View::dense(expected.data(), DType::u8, channels, all).crop(box),
                    Pixel(channels, std::byte{kSource}));
        device->warp(warp, View::dense(source.data(), DType::u8, channels, from),
                     View::dense(out.data(), DType::u8, channels, all).crop(box));
        ASSERT_EQ(out, expected) << target << ", " << channels << " channels, to column " << end;
      }
    }
  }
  cpu::use_simd_target(cpu::simd_targets().front());
}

}  // namespace
}  // namespace tilewise
