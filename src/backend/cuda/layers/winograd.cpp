#include "backend/cuda/layers/algorithms.hpp"
#include "backend/cuda/layers/conv_terms.hpp"
#include "backend/cuda/layers/gemm.hpp"

namespace tilewise::cuda {
namespace {

using kernel::kTileSide;
using kernel::kWinogradTaps;

constexpr Index kPlanePoints = kernel::kPoints * kernel::kPoints;

bool suits_winograd(const Layer& layer) {
  const auto* op = std::get_if<Convolution>(&layer.op);
  const auto is_plain = [](const SlidingWindow& window) {
    return window.kernel == kWinogradTaps && window.stride == 1 && window.dilation == 1;
  };
  return op != nullptr && layer.precision == Precision::fp32 && !op->transposed &&
         op->groups == 1 &&
         op->input_channels.size() <= kernel::WinogradOutputTransform::kMaxInputs &&
         op->window[kZ].stride == 1 && is_plain(op->window[kY]) && is_plain(op->window[kX]);
}

// For the tiles of a box. Planes come first, so that the taps along z see the same tiles further
// on.
kernel::TransformedTiles points_at(Address data, const Box& box, Interval planes, int samples,
                                   int channels) {
  const Box tiles = {
      {planes, {0, ceil_div(box[kY].size(), kTileSide)}, {0, ceil_div(box[kX].size(), kTileSide)}}};
  Tensor tensor = Tensor::of(View::dense(as_pointer(data), DType::f32, channels, tiles));
  tensor.batch_stride = tensor.stride[kZ];
  tensor.stride[kZ] *= samples;
  return {tensor, planes.size() * tensor.stride[kZ], box[kY].begin, box[kX].begin};
}

class WinogradLayer {
 public:
  WinogradLayer(Queue& queue, const Layer& layer, Constants& constants)
      : queue_(&queue),
        op_(&std::get<Convolution>(layer.op)),
        limit_(fast_conv::RangeLimit::of(fast_conv::Transform::f4x3, op_->bias)),
        terms_(queue, *op_, kDirectLayout, constants),
        filters_(
            constants.allocate<float>(kPlanePoints * op_->window[kZ].kernel * weights_per_tap())) {
    load_cublas(queue);
    if (constants.is_counting()) return;
    const View all =
        View::dense(as_pointer(filters_.address), DType::f32, op_->out_channels,
                    Box::of({op_->window[kZ].kernel, 1, op_->in_channels()}), kPlanePoints);
    kernel::WinogradFilterTransform body{};
    std::ranges::copy(fast_conv::Tiling(fast_conv::Transform::f4x3, kWinogradTaps).filter_matrix(),
                      body.matrix.begin());
    Index first = 0;
    for (size_t i = 0; i < op_->input_channels.size(); first += op_->input_channels[i++]) {
      const View own =
          all.crop(all.box.with(kX, {first, first + op_->input_channels[i]})).moved_to({});
      body.filters = terms_.filters_of(i);
      body.out = Tensor::of(own);
      queue.launch(Domain::of(own), body);
    }
  }

  void operator()(Inputs inputs, const View& out, Address workspace) const {
    if (out.box.empty()) return;
    const Interval samples = {0, out.batch};
    const std::vector<ConvTerms::Call> calls = terms_.calls(inputs, out);
    kernel::TransformedTiles patches = points_at(
        workspace, out.box, op_->window[kZ].covered_by(out.box[kZ]), out.batch, op_->in_channels());
    patches.top -= op_->window[kY].pad_begin;
    patches.left -= op_->window[kX].pad_begin;
    kernel::WinogradOutputTransform ending = {
        points_at(workspace + kPlanePoints * patches.point_stride, out.box, out.box[kZ], out.batch,
                  op_->out_channels),
        Tensor::of(out), calls.back().epilogue, limit_};
    ending.epilogue.addend = calls.front().epilogue.addend;
    Index first = 0;
    for (const ConvTerms::Call& call : calls) {
      const View& input = call.in;
      queue_->launch({samples, patches.tiles.box, input.channels},
                     kernel::WinogradInputTransform{Tensor::of(input), first, patches});
      ending.direct_sums[ending.input_count++] = terms_.direct_sum(call);
      first += input.channels;
    }
    multiply_at_points(patches, ending.in);
    queue_->launch({samples, ending.in.tiles.box, out.channels}, ending);
  }

 private:
  Index weights_per_tap() const { return Index{op_->in_channels()} * op_->out_channels; }

  void multiply_at_points(const kernel::TransformedTiles& patches,
                          const kernel::TransformedTiles& sums) const {
    const SlidingWindow& depth = op_->window[kZ];
    const Index in_channels = op_->in_channels();
    const Index out_channels = op_->out_channels;
    for (Index tap = 0; tap < depth.kernel; ++tap) {
      const Address values = patches.tiles.data + tap * depth.dilation * patches.tiles.stride[kZ];
      run_gemm(*queue_, {.count = kPlanePoints,
                         .pixels = sums.point_stride / kFloatBytes / out_channels,
                         .in_channels = in_channels,
                         .out_channels = out_channels,
                         .values = {values, in_channels, patches.point_stride / kFloatBytes},
                         .weights = {(filters_ + tap * weights_per_tap()).address, out_channels,
                                     depth.kernel * weights_per_tap()},
                         .sums = {sums.tiles.data, out_channels, sums.point_stride / kFloatBytes},
                         .accumulates = tap > 0});
    }
  }

  Queue* queue_;
  const Convolution* op_;
  fast_conv::RangeLimit limit_;
  ConvTerms terms_;
  Pointer<float> filters_;
};

}  // namespace

std::optional<AlgorithmInfo> winograd_algorithm(Queue& queue, const Layer& layer) {
  constexpr double kShareOfBandwidth = 0.7;
  constexpr double kShareOfPeak = 0.65;
  constexpr Index kOutsOfABlock = 32;  // The least that cuBLAS computes at once.
  constexpr double kSecondsToFill = 2e-5;
  if (!suits_winograd(layer)) return std::nullopt;
  Constants constants;
  const WinogradLayer counted(queue, layer, constants);

  const auto& op = std::get<Convolution>(layer.op);
  const Index taps = op.window[kZ].kernel;
  const Index in_channels = op.in_channels();
  const Index out_channels = op.out_channels;
  const auto seconds_to_move = [&](Index values) {
    return static_cast<double>(values * kFloatBytes) /
           (kShareOfBandwidth * queue.gpu().bytes_per_second());
  };
  const double transforming =
      seconds_to_move((kPlanePoints + kTileSide * kTileSide) * (in_channels + out_channels));
  const double multiplying =
      std::max(seconds_to_move(taps * kPlanePoints * (in_channels + out_channels)),
               static_cast<double>(taps * kPlanePoints * in_channels *
                                   round_up(out_channels, kOutsOfABlock)) /
                   (kShareOfPeak * queue.gpu().macs_per_second()));
  return AlgorithmInfo{
      .algorithm = kWinograd,
      .tile = {1, kTileSide, kTileSide},
      .prepared_bytes = constants.bytes(),
      .workspace_per_tile =
          kPlanePoints * (op.window[kZ].span() * in_channels + out_channels) * kFloatBytes,
      .seconds_per_call =
          static_cast<double>(layer.inputs + taps + 1) * kSecondsPerLaunch + kSecondsToFill,
      .seconds_per_tile = transforming + multiplying,
      .gemm_share = multiplying / (transforming + multiplying)};
}

Launches winograd_launches(Queue& queue, const Layer& layer, Constants& constants) {
  return {WinogradLayer(queue, layer, constants)};
}

}  // namespace tilewise::cuda
