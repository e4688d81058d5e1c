// Times work on a GPU through the library, in several rounds, and prints JSON.
//
// Usage: gpu_speed DEVICE_MIB rotate SIDE
//        gpu_speed DEVICE_MIB infer MODEL SLIDE PRECISION [MASK]
//
// Without a MASK, the work goes from pageable host memory to pageable host memory.

#include <cstdio>

#include "backend/cuda/stream.hpp"
#include "backend/device.hpp"
#include "base/stopwatch.hpp"
#include "base/text.hpp"
#include "tilewise/model.hpp"

namespace tilewise {
namespace {

constexpr int kRounds = 4;

Index nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Returns the fields of a JSON object.
std::string time_rounds(const std::function<Report()>& work) {
  std::vector<double> seconds;
  Report report;
  Index begun = 0;
  while (std::ssize(seconds) < kRounds) {
    begun = nanoseconds_now();
    const Stopwatch watch;
    report = work();
    seconds.push_back(watch.seconds());
  }
  return text(R"("seconds": [{}], "last_round": [{}, {}], "strips": {}, "device_peak_bytes": {})",
              join(seconds, ", "), begun, nanoseconds_now(), report.strips, report.device_peak);
}

// Bytes in pageable memory.
struct Held {
  explicit Held(const std::vector<Index>& shape)
      : budget(std::reduce(shape.begin(), shape.end(), Index{1}, std::multiplies())),
        buffer(budget.allocate(budget.limit())),
        pixels{.data = buffer.data(), .shape = shape} {}

  Budget budget;
  Buffer buffer;
  Pixels pixels;
};

// Up and then down, each in one call of the driver.
double seconds_to_copy(const cuda::Gpu& gpu, std::byte* pixels, Index bytes) {
  const cuda::Stream stream(gpu);
  const auto memory = gpu.allocate(bytes);
  double least = HUGE_VAL;
  for (int round = 0; round < 2; ++round) {
    const Stopwatch watch;
    stream.upload(pixels, cuda::address_of(memory.get()), bytes);
    stream.synchronize();
    stream.download(cuda::address_of(memory.get()), pixels, bytes);
    stream.synchronize();
    least = std::min(least, watch.seconds());
  }
  return least;
}

std::string time_rotation(Index side, const Resources& resources) {
  const cuda::Gpu& gpu = cuda::Gpu::numbered(0);
  const Held in({side, side, 3});
  const Held out({side, side, 3});
  const Index bytes = in.buffer.size();
  for (Index i = 0; i < bytes; ++i) in.buffer.data()[i] = static_cast<std::byte>(i + (i >> 10));
  const double pageable = seconds_to_copy(gpu, out.buffer.data(), bytes);
  const double pinned = seconds_to_copy(gpu, gpu.allocate_pinned(bytes).get(), bytes);
  const Image rotated = Image::wrap(in.pixels).transform({.rotate = 30});
  return text(R"("copy_seconds": {}, "pinned_copy_seconds": {}, {})", pageable, pinned,
              time_rounds([&] { return rotated.read(out.pixels, resources); }));
}

std::string time_inference(std::span<char*> arguments, const Resources& resources) {
  const Model model = Model::load(arguments[0]);
  const Image slide = Image::open(arguments[1]);
  InferOptions options = {.normalize = Normalization{Normalization::Mode::unit}, .argmax = true};
  options.precision = static_cast<Precision>(std::ranges::find(kPrecisionNames, arguments[2]) -
                                             std::begin(kPrecisionNames));
  if (arguments.size() > 3) {
    return time_rounds([&] {
      return model.infer(slide, options).save(arguments[3], {.overwrite = true}, resources);
    });
  }
  const Held in(slide.shape());
  const Held out({in.pixels.shape[0], in.pixels.shape[1]});
  slide.read(in.pixels);
  return time_rounds(
      [&] { return model.infer(Image::wrap(in.pixels), options).read(out.pixels, resources); });
}

}  // namespace
}  // namespace tilewise

int main(int count, char** given) {
  using namespace tilewise;
  try {
    const std::span arguments(given + 1, count - 1);
    const Resources resources = {.device = "cuda", .device_memory = std::stoi(arguments[0]) * kMiB};
    const std::string fields = std::string_view(arguments[1]) == "rotate"
                                   ? time_rotation(std::stoi(arguments[2]), resources)
                                   : time_inference(arguments.subspan(2), resources);
    std::puts(text(R"({{"gpu": "{}", {}}})", cuda::Gpu::numbered(0).name(), fields).c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
