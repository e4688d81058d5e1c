// Warps, colours and blurs give the CPU's values exactly, in every type.

#include <cstring>

#include "backend/cuda/kernels/tensor.hpp"
#include "rig.hpp"

namespace tilewise {
namespace {

constexpr DType kTypes[] = {DType::u8, DType::u16, DType::i16, DType::i32, DType::f32};

Held noise_of(std::mt19937& random, DType dtype, int channels, const Box& box) {
  const bool is_real = dtype == DType::f32;
  Held pixels(dtype, channels, box);
  pixels.randomize(random, is_real ? -0.1 : lowest_of(dtype), is_real ? 1.1 : highest_of(dtype));
  if (is_real) pixels.set(pixels.count() / 2, NAN);
  return pixels;
}

Warp random_warp(std::mt19937& random, int rank, const Pixel& fill) {
  const auto between = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  const int first = rank == 3 ? kZ : kY;
  Warp warp = {.interpolation = static_cast<Interpolation>(random() % 4)};
  const bool widens = random() % 3 == 0;
  for (int a = first; a <= kX; ++a) {
    for (int k = first; k <= kX; ++k) warp.to_source.rows[a][k] = between(-1, 1);
    warp.to_source.rows[a][Affine::kShift] = between(-1000, 1000);
    if (widens) warp.widening[a] = between(1, rank == 3 ? 1.3 : 2.5);
  }
  if (random() % 3 > 0) return warp;
  warp.chain = {Elastic{random(), first, 3, 9, random() % 2 == 0}, Affine::shifting({0, 0.3, -120}),
                BorderClamp{{4, 9, 11}, static_cast<Border>(random() % 4), fill}};
  return warp;
}

TEST(Pixels, WarpsAreTheCpus) {
  const Rig rig;
  for (unsigned seed = 0; seed < 240; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const DType dtype = seed % 2 == 0 ? DType::u8 : kTypes[random() % 5];
    const auto channels = static_cast<int>(1 + random() % 5);
    const int rank = seed % 8 == 7 ? 3 : 2;
    const Warp warp = random_warp(random, rank, make_pixel(dtype, channels, std::array{7.0}));
    const Box box =
        rank == 3 ? Box::at({1, -2, 120}, {3, 5, 12}) : Box::at({0, -3, 110}, {1, 14, 37});
    const Held source = noise_of(random, dtype, channels, warp.source_box(box));
    const Held expected(dtype, channels, box);
    const Held actual = expected.twin();
    rig.cpu->warp(warp, source.view, expected.view);
    rig.gpu->warp(warp, source.view, actual.view);
    expect_near(actual, expected);
  }
}

TEST(Pixels, AWarpTooLargeForOneTripIsDivided) {
  const Rig rig;
  std::mt19937 random(0);
  const Warp warp = {.to_source = Affine::scaling({1, 15.1, 15.1})};
  const Held expected(DType::u8, 3, Box::of({1, 100, 100}));
  const Held source = Held(DType::u8, 3, warp.source_box(expected.view.box));
  for (Index i = 0; i < source.count(); ++i) source.view.data[i] = static_cast<std::byte>(random());
  const Held actual = expected.twin();
  rig.cpu->warp(warp, source.view, expected.view);
  rig.gpu->warp(warp, source.view, actual.view);
  expect_near(actual, expected);
}

TEST(Pixels, ARotationUploadsLittleMoreThanItReads) {
  const Rig rig;
  std::mt19937 random(0);
  for (const Interpolation interpolation :
       {Interpolation::linear, Interpolation::nearest, Interpolation::lanczos}) {
    const double angle = std::uniform_real_distribution(0.4, 1.1)(random);
    const Warp warp = {
        .to_source = Affine::of_columns({1, 0, 0}, {0, std::cos(angle), -std::sin(angle)},
                                        {0, std::sin(angle), std::cos(angle)}),
        .interpolation = interpolation};
    const Held expected(DType::u8, 1, Box::of({1, 200, 256}));
    const Held source =
        Held(DType::u8, 1, warp.source_box(expected.view.box)).randomize(random, 0, 255);
    const Held actual = expected.twin();
    const Index before = simulator() != nullptr ? simulator()->uploaded_bytes : 0;
    rig.cpu->warp(warp, source.view, expected.view);
    rig.gpu->warp(warp, source.view, actual.view);
    expect_near(actual, expected);
    if (simulator() == nullptr) continue;
    EXPECT_LT(simulator()->uploaded_bytes - before, 1.2 * expected.count());
  }
}

Recolour random_step(std::mt19937& random, DType dtype, int channels) {
  const auto between = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  const auto near_identity = [&] {
    Affine map;
    for (auto& row : map.rows)
      std::ranges::for_each(row, [&](double& value) { value += between(-0.1, 0.1); });
    return map;
  };
  const double white = white_of(dtype);
  const int colours = channels == 4 ? 3 : channels;
  const auto same = [&](Recolour::Op op) {
    return Recolour{std::move(op), colours, channels, dtype};
  };
  switch (random() % (colours == 3 ? 9 : 6)) {
    case 0: {
      const DType to = kTypes[random() % 5];
      return {colour::Rescale{std::vector(channels, between(0, white / 9)),
                              std::vector(channels, 1.2 * white_of(to) / white), 0.1},
              channels, channels, to};
    }
    case 1: return same(colour::Gamma{between(0.5, 2)});
    case 2: return same(colour::Noise{random(), white / 20});
    case 3: return {colour::Select{{channels - 1, 0, channels / 2}}, channels, 3, dtype};
    case 4: return {colour::ArgMax{}, channels, 1, DType::u8};
    case 5: return {colour::Threshold{white / 2}, channels, channels, DType::u8};
    case 6: return same(colour::Mix{near_identity()});
    case 7: return same(colour::Hue{between(-1, 1)});
    default:
      return same(
          colour::Restain{near_identity(), near_identity(), near_identity(), random() % 2 == 0});
  }
}

TEST(Pixels, ColoursAreTheCpus) {
  const Rig rig;
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Held source = noise_of(random, kTypes[seed % 5], std::array{1, 3, 3, 4, 6}[random() % 5],
                                 Box::at({2, 5, -9}, {1, 6, 41}));
    std::vector steps = {random_step(random, source.view.dtype, source.view.channels)};
    while (random() % 3 > 0)
      steps.push_back(random_step(random, steps.back().dtype, steps.back().channels));
    const Held expected(steps.back().dtype, steps.back().channels, source.view.box);
    const Held actual = expected.twin();
    rig.cpu->recolour(steps, source.view, expected.view);
    rig.gpu->recolour(steps, source.view, actual.view);
    expect_near(actual, expected);
  }
}

TEST(Pixels, BlursAreTheCpus) {
  const Rig rig;
  const Blur filter = {{0.1F, 0.2F, 0.4F, 0.2F, 0.1F}, {0.3F, 0.5F, 0.2F}};
  std::mt19937 random(0);
  for (const DType dtype : kTypes) {
    const Held expected(dtype, 3, Box::at({1, 4, 7}, {1, 19, 33}));
    const Held source = noise_of(random, dtype, 3, filter.source_box(expected.view.box));
    const Held actual = expected.twin();
    std::vector<std::byte> workspace(filter.workspace_bytes(expected.view.box.extent(), 3));
    rig.cpu->blur(filter, source.view, expected.view, workspace.data());
    rig.gpu->blur(filter, source.view, actual.view, workspace.data());
    expect_near(actual, expected);
  }
}

TEST(Pixels, MovesAreDividedBetweenSamplesPixelsOrChannels) {
  const Rig rig;
  for (const Held& pixels : {Held(DType::i32, 600'000, Box::of({1, 1, 1}), 2),
                             Held(DType::i32, 1'100'000, Box::of({1, 1, 1})),
                             Held(DType::i32, 2, Box::of({2, 300, 300}))}) {
    std::iota(pixels.view.row<int32_t>(0, 0), pixels.view.row<int32_t>(0, 0) + pixels.count(),
              1 << 30);
    const Held back = pixels.twin();
    rig.gpu->copy_sync(Placed(*rig.gpu, pixels.view).view, back.view);
    EXPECT_EQ(std::memcmp(back.view.data, pixels.view.data, pixels.count() * sizeof(int32_t)), 0);
  }
}

TEST(Pixels, ADivisorDividesAllNumbersOfALaunch) {
  std::mt19937 random(0);
  for (int i = 0; i < 100'000; ++i) {
    const auto divisor =
        static_cast<uint32_t>(std::max<Index>(static_cast<Index>(random() >> (1 + i % 31)), 1));
    const auto number =
        static_cast<uint32_t>(i % 2 == 0 ? random() >> 1 : cuda::IndexRange::kMaxCount - i);
    uint32_t quotient = number;
    ASSERT_EQ(cuda::Divisor(divisor).divide(quotient), number % divisor);
    ASSERT_EQ(quotient, number / divisor);
  }
}

}  // namespace
}  // namespace tilewise
