#include "backend/cuda/layers/algorithms.hpp"
#include "backend/cuda/layers/conv_terms.hpp"

namespace tilewise::cuda {
namespace {

Launches weight_gradient_launches(const Queue& queue, const ConvBackwardWeights& op) {
  return {[&](Inputs inputs, const View& out, Address) {
    const Tensor total = filters_in(out, op);
    Domain::of(inputs[0]).with_channels(1).for_each_piece([&](const IndexRange& pixels) {
      queue.launch({{0, op.first_channels}, total.box, total.channels},
                   kernel::WeightGradient{Tensor::of(inputs[0]), Tensor::of(inputs[1]), pixels,
                                          total, op.window, op.first_channels / op.groups});
    });
  }};
}

}  // namespace

Launches direct_launches(Queue& queue, const Layer& layer, Constants& constants) {
  if (const auto* op = std::get_if<ConvBackwardWeights>(&layer.op))
    return weight_gradient_launches(queue, *op);
  const ConvTerms terms(queue, std::get<Convolution>(layer.op), kDirectLayout, constants);
  return {[&queue, terms](Inputs inputs, const View& out, Address) {
    for (const ConvTerms::Call& call : terms.calls(inputs, out)) {
      queue.launch(Domain::of(call.out),
                   kernel::Convolve{terms.direct_sum(call), Tensor::of(call.out), call.epilogue});
    }
  }};
}

AlgorithmInfo direct_algorithm(Queue& queue, const Layer& layer) {
  // Each multiply-accumulate loads a weight. The weight gradient has only one thread for each.
  const bool is_gradient = is_one_of<ConvBackwardWeights>(layer.op);
  const double share_of_peak = is_gradient ? 0.002 : 0.1;
  const double unused_lanes =
      is_gradient ? 1 : static_cast<double>(round_up(layer.channels, kLanes)) / layer.channels;
  Constants constants;
  direct_launches(queue, layer, constants);
  return {.algorithm = kDirect,
          .prepared_bytes = constants.bytes(),
          .seconds_per_call = layer.inputs * kSecondsPerLaunch,
          .seconds_per_tile = unused_lanes * macs_per_pixel(layer) /
                                  (share_of_peak * queue.gpu().macs_per_second()) +
                              seconds_to_stream_pixel(queue.gpu(), layer)};
}

}  // namespace tilewise::cuda
