#include "backend/cuda/layers/cudnn/operands.hpp"

namespace tilewise::cuda {
namespace {

// The workspace is estimated from tiles of this size, each with all of its halo.
constexpr Extent kPricedTile = {1, 8, 32};

// A layer's largest term.
struct TermShape {
  explicit TermShape(const Layer& layer) {
    if (const auto* op = std::get_if<ConvBackwardWeights>(&layer.op)) {
      *this = {op->window, op->groups, op->second_channels, op->first_channels, 1};
      return;
    }
    const auto& op = std::get<Convolution>(layer.op);
    const std::vector<Phase> phases = phases_of(op);
    *this = {{},
             op.groups,
             std::ranges::max(op.input_channels),
             op.out_channels,
             std::ssize(phases) * std::ssize(op.input_channels)};
    for (const Phase& phase : phases) {
      for (const int a : kAxes)
        window[a] = phase[a].window.kernel < window[a].kernel ? window[a] : phase[a].window;
    }
  }
  TermShape(const Window& own, int group_count, int x, int y, Index all)
      : window(own), groups(group_count), x_channels(x), y_channels(y), terms(all) {}

  Extent kernel() const { return {window[kZ].kernel, window[kY].kernel, window[kX].kernel}; }

  Window window;
  int groups = 1;
  int x_channels = 0;
  int y_channels = 0;
  Index terms = 1;
};

bool has_engine_for_tile(Queue& queue, const Layer& layer, const TermShape& shape,
                         const Format& format) {
  const Box tile = Box::of(kPricedTile);
  Workspace nowhere{};
  const View x = nowhere.take(format, shape.x_channels, covered_by(shape.window, tile), 1);
  const View y = nowhere.take(format, shape.y_channels, tile, 1);
  const Tensor w =
      format.filters().tensor_at(0, y.channels, shape.kernel(), shape.x_channels / shape.groups);
  CudnnGraph graph = graph_of(shape.window, x, w, y);
  graph.is_weight_gradient = is_one_of<ConvBackwardWeights>(layer.op);
  graph.tensor_cores = format.tensor_cores(true);
  return has_engine(queue, graph);
}

// Sets only the tile and the workspace. That has room for both operands, even if they should be
// used in place, as a strip may be narrower than its ring buffers. Without tensor cores, for
// groups, or for a few channels, cuDNN's engines copy both again, to other layouts.
AlgorithmInfo workspace_of(const Layer& layer, const TermShape& shape, const Format& format) {
  constexpr Index kEngineBytes = 64 * kKiB;
  // cuDNN divides a weight gradient's pixels between blocks, each with sums of its own.
  constexpr Index kGradientCopies = 10;
  constexpr Index kMostHaloFactor = 4;
  const Box tile = intersect(Box::of(layer.extent), Box::of(kPricedTile));
  const Index x = format.bytes(shape.x_channels, covered_by(shape.window, tile));
  const Index y = format.bytes(shape.y_channels, tile);
  // The tiles of a call share most of a dilated kernel's halo.
  Index shared = kMostHaloFactor * format.bytes(shape.x_channels, tile);
  for (const SlidingWindow& window : shape.window) shared *= window.stride;
  const Index weights =
      format.filters().bytes(shape.y_channels, shape.kernel(), shape.x_channels / shape.groups);
  const bool is_copied = !format.uses_tensor_cores || shape.x_channels < kLanes || shape.groups > 1;
  return {.tile = tile.extent(),
          .workspace_per_call =
              kEngineBytes + 2 * x +
              weights * (is_one_of<ConvBackwardWeights>(layer.op) ? kGradientCopies : 1),
          .workspace_per_tile = (std::min(x, shared) + y) * (is_copied ? 2 : 1)};
}

// Returns the bytes of a pixel's operands that cannot be used in place, whatever the strip.
Index packed_bytes(const Layer& layer, const TermShape& shape, const Format& format) {
  const auto* op = std::get_if<Convolution>(&layer.op);
  const bool is_interleaved = op != nullptr && shape.terms > std::ssize(op->input_channels) &&
                              !is_upsampling(layer, format);
  const bool packs_x = !format.suits(dtype_of(layer, 0), shape.x_channels);
  const bool packs_y =
      is_interleaved || !format.suits(dtype_of(layer, layer.inputs), shape.y_channels);
  return size_of(format.dtype) * ((packs_x ? format.padded(shape.x_channels) : 0) +
                                  (packs_y ? format.padded(shape.y_channels) : 0));
}

}  // namespace

Launches cudnn_launches(Queue& queue, const Layer& layer, Precision precision,
                        Constants& constants) {
  const TermShape shape(layer);
  const Format format(precision, shape.groups);

  const AlgorithmInfo info = workspace_of(layer, shape, format);
  const auto* op = std::get_if<Convolution>(&layer.op);
  const auto make = is_upsampling(layer, format) ? upsampling_layer : forward_layer;
  const CudnnLayer run =
      op != nullptr ? make(queue, *op, format, constants)
                    : weight_gradient_layer(queue, std::get<ConvBackwardWeights>(layer.op), format);
  return {[=](Inputs inputs, const View& out, Address workspace) {
    const View& pixels = op != nullptr ? out : inputs[0];
    run(inputs, out, {workspace, info.workspace_bytes(pixels.box.extent(), pixels.batch)});
  }};
}

std::optional<AlgorithmInfo> cudnn_algorithm(Queue& queue, const Layer& layer,
                                             Precision precision) {
  // The usual speeds over the float32 peak, by Precision. Timings replace them.
  constexpr double kSpeeds[] = {0.55, 8, 4, 8};
  // A library's kernel reaches its speed only once it has some tens of microseconds of work.
  constexpr double kSecondsToFill = 2e-5;
  const TermShape shape(layer);
  const Format format(precision, shape.groups);
  if (!has_engine_for_tile(queue, layer, shape, format)) return std::nullopt;

  AlgorithmInfo info = workspace_of(layer, shape, format);
  Constants constants;
  cudnn_launches(queue, layer, precision, constants);
  const Gpu& gpu = queue.gpu();
  const auto pixels = static_cast<double>(volume(info.tile));
  const double multiplying = pixels * macs_per_pixel(layer) /
                             (kSpeeds[static_cast<int>(precision)] * gpu.macs_per_second());
  info.algorithm = kCudnn[static_cast<int>(precision)];
  info.prepared_bytes = constants.bytes();
  info.seconds_per_call =
      static_cast<double>(is_upsampling(layer, format) ? 2 : shape.terms) * kSecondsToFill;
  info.seconds_per_tile =
      std::max(multiplying, pixels * seconds_to_stream_pixel(gpu, layer)) +
      3 * pixels * static_cast<double>(packed_bytes(layer, shape, format)) / gpu.bytes_per_second();
  info.gemm_share = multiplying / info.seconds_per_tile;
  return info;
}

}  // namespace tilewise::cuda
