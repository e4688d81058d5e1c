#include "backend/cuda/layers/algorithms.hpp"

#include "base/error.hpp"
#include "graph/ops/rules.hpp"

namespace tilewise::cuda {
namespace {

// With one channel in a group there is nothing to multiply as matrices.
bool suits_libraries(const Layer& layer) {
  const auto* op = std::get_if<Convolution>(&layer.op);
  return op == nullptr || op->groups == 1 || op->in_channels() > op->groups;
}

// Tensors in float32 would have to be packed as a 16-bit type, and TF32 takes them as they are.
// Weight gradients always use it.
std::vector<Precision> precisions_for(const Layer& layer) {
  if (operand_type_of(layer.precision) == DType::f32) return {layer.precision};
  if (is_one_of<ConvBackwardWeights>(layer.op)) return {Precision::tf32};
  const Precision narrow = layer.precision == Precision::fast ? Precision::fp16 : layer.precision;
  if (std::ranges::count(layer.dtypes, operand_type_of(narrow)) > 0) return {narrow};
  return {narrow, Precision::tf32};
}

}  // namespace

std::vector<AlgorithmInfo> algorithms_for(Queue& queue, const Layer& layer) {
  if (!is_one_of<Convolution, ConvBackwardWeights>(layer.op))
    return {memory_bound_algorithm(queue, layer)};
  std::vector<AlgorithmInfo> found = {direct_algorithm(queue, layer)};
  if (!suits_libraries(layer)) return found;
  for (const Precision precision : precisions_for(layer)) {
    if (const auto info = cudnn_algorithm(queue, layer, precision)) found.push_back(*info);
  }
  if (const auto info = gemm_algorithm(queue, layer)) found.push_back(*info);
  if (const auto info = winograd_algorithm(queue, layer)) found.push_back(*info);
  if (found.size() == 1) {
    const auto describe = [](const auto& op) { return description_of(op); };
    queue.job().warn(message("cuDNN has no engine for {}, so it runs on a far slower kernel",
                             std::visit(describe, layer.op)));
  }
  return found;
}

Launches launches_for(Queue& queue, const Layer& layer, Algorithm algorithm, Constants& constants) {
  if (algorithm == kDirect) return direct_launches(queue, layer, constants);
  if (algorithm == kGemm) return gemm_launches(queue, layer, constants);
  if (algorithm == kWinograd) return winograd_launches(queue, layer, constants);
  if (const auto* name = std::ranges::find(kCudnn, algorithm); name != std::end(kCudnn))
    return cudnn_launches(queue, layer, static_cast<Precision>(name - kCudnn), constants);
  return memory_bound_launches(queue, layer, constants);
}

bool has_one_tap_per_output(const Layer& layer) {
  const auto* op = std::get_if<Convolution>(&layer.op);
  if (op == nullptr || op->groups > 1) return false;
  return std::ranges::all_of(kAxes, [&](int a) {
    const SlidingWindow& window = op->window[a];
    if (window.pad_begin != 0 || window.span() != window.kernel) return false;
    if (!op->transposed) return window.kernel == 1 && window.pad_end == 0;
    return window.kernel == window.stride &&
           layer.extent[a] <= layer.input_extent[a] * window.stride;
  });
}

double macs_per_pixel(const Layer& layer) {
  if (const auto* op = std::get_if<ConvBackwardWeights>(&layer.op))
    return static_cast<double>(op->weights());
  const auto& op = std::get<Convolution>(layer.op);
  double macs =
      static_cast<double>(volume(op.kernel())) * op.in_channels() * op.out_channels / op.groups;
  for (const SlidingWindow& window : op.window)
    macs /= op.transposed ? static_cast<double>(window.stride) : 1;
  return macs;
}

double seconds_to_stream_pixel(const Gpu& gpu, const Layer& layer) {
  constexpr double kShareOfBandwidth = 0.7;
  const auto written = is_reduction(layer.op) ? 0 : layer.channels;
  const double bytes = layer.values_read * static_cast<double>(size_of(dtype_of(layer, 0))) +
                       static_cast<double>(written * size_of(dtype_of(layer, layer.inputs)));
  return bytes / (kShareOfBandwidth * gpu.bytes_per_second());
}

}  // namespace tilewise::cuda
