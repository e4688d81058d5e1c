// Times a rotation and a U-Net on a GPU, from host memory to host memory, and prints JSON.
//
// Usage: gpu_speed [ROTATED_SIDE UNET_SIDE]

#include <chrono>
#include <cstdio>
#include <numbers>

#include "backend/cuda/stream.hpp"
#include "backend/device.hpp"
#include "core/fail.hpp"
#include "core/memory_array.hpp"
#include "core/run.hpp"
#include "core/transfer.hpp"
#include "graph/fuse.hpp"
#include "graph/lower.hpp"
#include "plan/planner.hpp"
#include "stream/executor.hpp"
#include "stream/network_claim.hpp"
#include "stream/tuning.hpp"
#include "transform/recoloured.hpp"
#include "transform/warped.hpp"

namespace tilewise {
namespace {

constexpr int kRounds = 3;

Resources on_gpu(Index device_memory) {
  return {.memory = 4 * kGiB, .device = "cuda", .device_memory = device_memory};
}

double least_seconds(const std::function<void()>& work) {
  double least = HUGE_VAL;
  for (int round = 0; round < kRounds; ++round) {
    const auto begin = std::chrono::steady_clock::now();
    work();
    least = std::min(
        least, std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count());
  }
  return least;
}

struct Picture {
  explicit Picture(Index side)
      : info{.extent = {1, side, side}, .channels = 3, .channel_axis = true},
        bytes(3 * side * side) {
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(i * i >> 7);
  }
  View view() { return info.view(bytes.data(), info.box()); }

  ArrayInfo info;
  std::vector<uint8_t> bytes;
};

// Up and then down, by plain calls of the driver on the same pageable memory.
double seconds_to_copy(Picture& in, Picture& out) {
  const cuda::Stream stream(cuda::Gpu::numbered(0));
  const Index bytes = std::ssize(in.bytes);
  const auto memory = stream.gpu().allocate(bytes);
  return least_seconds([&] {
    stream.upload(in.view().data, cuda::address_of(memory.get()), bytes);
    stream.download(cuda::address_of(memory.get()), out.view().data, bytes);
    stream.synchronize();
  });
}

std::string time_rotation(Index side) {
  Picture in(side);
  Picture out(side);
  const double centre = static_cast<double>(side - 1) / 2;
  const double cosine = std::cos(std::numbers::pi / 6);
  const Affine turn = Affine::of_columns({1, 0, 0}, {0, cosine, -0.5}, {0, 0.5, cosine});
  const Warp warp = {.to_source = Affine::shifting({0, centre, centre})
                                      .after(turn)
                                      .after(Affine::shifting({0, -centre, -centre}))};
  const ArrayPtr turned = warped(memory_array(in.info, in.view()), warp, Border::constant, in.info);
  Report report;
  const double seconds = least_seconds([&] {
    report = run_job(on_gpu(256 * kMiB), [&](Job& job) {
      return plan_transfer(job, *turned, std::make_shared<MemorySink>(out.info, out.view()), "");
    });
  });
  return text(R"({"side": {}, "seconds": {}, "device_peak_bytes": {}, "copy_seconds": {}})", side,
              seconds, report.device_peak, seconds_to_copy(in, out));
}

// As in unet_model.py, with its batch norms folded.
class UNet {
 public:
  UNet() {
    model.outputs = {layer("Conv", level("x", 3, kFirstWidth), {2, kFirstWidth, 1, 1}, {})};
  }

  ModelFile model{.opset = 17, .inputs = {{"x"}}};

 private:
  static constexpr Index kFirstWidth = 32;
  static constexpr Index kLastWidth = 512;
  using Attributes = decltype(ModelFile::Node::attributes);

  std::string node(const char* type, std::vector<std::string> inputs, Attributes attributes = {}) {
    const std::string name = std::to_string(model.nodes.size());
    return model.nodes
        .emplace_back(ModelFile::Node{type, std::move(inputs), {name}, std::move(attributes), name})
        .name;
  }
  std::string layer(const char* type, const std::string& x, const std::vector<Index>& shape,
                    Attributes attributes) {
    const std::string name = text("w{}", model.nodes.size());
    const Index fan_in = shape[1] * shape[2] * shape[3];
    model.parameters[name] =
        Constant::of_floats(shape, std::vector(shape[0] * fan_in, 1 / static_cast<float>(fan_in)));
    return node(type, {x, name}, std::move(attributes));
  }
  std::string pair(std::string x, Index channels, Index width) {
    for (const Index ins : {channels, width})
      x = node("Relu", {layer("Conv", x, {width, ins, 3, 3}, {{"pads", {{1, 1, 1, 1}}}})});
    return x;
  }
  std::string level(const std::string& x, Index channels, Index width) {
    std::string skip = pair(x, channels, width);
    if (width == kLastWidth) return skip;
    const std::string low =
        node("MaxPool", {skip}, {{"kernel_shape", {{2, 2}}}, {"strides", {{2, 2}}}});
    const std::string high = layer("ConvTranspose", level(low, width, 2 * width),
                                   {2 * width, width, 2, 2}, {{"strides", {{2, 2}}}});
    return pair(node("Concat", {skip, high}), 2 * width, width);
  }
};

std::string time_unet(Index side) {
  Picture in(side);
  ArrayInfo floats = in.info;
  floats.dtype = DType::f32;
  const ArrayPtr image =
      recoloured(memory_array(in.info, in.view()),
                 colour::Rescale{{0, 0, 0}, std::vector(3, 1.0 / 255)}, 3, floats);
  const Graph graph = fuse(lower(UNet().model, 2, in.info.extent, std::array{3}));
  std::vector<float> scores(2 * side * side);
  const View out = View::dense(scores.data(), DType::f32, 2, in.info.box());
  const auto run = [&](bool tunes) {
    return run_job(on_gpu(2 * kGiB), [&](Job& job) {
      const std::shared_ptr<Device> device = open_device(job);
      const std::shared_ptr<Reader> reader = image->open(job, {out.box});
      const auto planner = std::make_shared<Planner>(
          graph, request_for(job, *device, {.regions = {out.box}}), *device);
      const NetworkClaim claim(job, *device, planner->least(), [] { return Grant{}; });
      return [&, device, reader, planner, claim] {
        const Schedule& schedule = planner->plan(claim.granted());
        if (tunes)
          return void(tune_layers(job, *device, *planner, schedule, claim.granted().bytes));
        reader->start();
        Executor executor(job, *device, graph, schedule);
        executor.start({{{reader.get()}}});
        executor.finish([&](const Executor::Piece& piece) { copy_pixels(piece.pixels, out); });
      };
    });
  };
  Timings(cuda::Gpu::numbered(0).name()).create_folder();
  run(true);
  Report report;
  const double seconds = least_seconds([&] { report = run(false); });
  return text(R"({"side": {}, "seconds": {}, "device_peak_bytes": {}})", side, seconds,
              report.device_peak);
}

}  // namespace
}  // namespace tilewise

int main(int count, char** arguments) {
  using namespace tilewise;
  try {
    const cuda::Gpu& gpu = cuda::Gpu::numbered(0);
    const Index context = gpu.total_bytes() - gpu.free_bytes();
    const std::string rotation = time_rotation(count > 2 ? std::stoi(arguments[1]) : 40000);
    const std::string unet = time_unet(count > 2 ? std::stoi(arguments[2]) : 16384);
    std::puts(text(R"({"gpu": "{}", "context_bytes": {}, "rotation": {}, "unet": {}})", gpu.name(),
                   context, rotation, unet)
                  .c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
