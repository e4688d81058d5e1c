// A term of one tap is a GEMM. cuBLAS takes strided rows and pixels, so nothing is packed.

#include "backend/cuda/layers/algorithms.hpp"
#include "backend/cuda/layers/conv_terms.hpp"
#include "backend/cuda/layers/gemm.hpp"

namespace tilewise::cuda {
namespace {

// Dimensions that continue each other in both views become one, and the first two that are left
// are the rows and the batch of a GEMM.
void multiply(Queue& queue, const ConvTerms::Call& call, bool accumulates) {
  struct Dimension {
    Index count, in, out;  // The strides are in floats.
  };
  const auto& [in, out, window, filters, epilogue] = call;
  std::vector<Dimension> dims;
  const auto add = [&](Index count, Index in_bytes, Index out_bytes) {
    const Dimension next = {count, in_bytes / kFloatBytes, out_bytes / kFloatBytes};
    Dimension* last = dims.empty() ? nullptr : &dims.back();
    if (last == nullptr ||
        (count > 1 && (last->count * last->in != next.in || last->count * last->out != next.out)))
      return dims.push_back(next);
    last->count *= count;
  };
  Point first{};
  for (const int a : {kX, kY, kZ}) {
    first[a] = window[a].input_index(out.box[a].begin, 0);
    add(out.box[a].size(), window[a].stride * in.stride[a], out.stride[a]);
  }
  add(out.batch, in.batch_stride, out.batch_stride);
  dims.resize(4, {1, 0, 0});
  for (Index i = 0; i < dims[2].count * dims[3].count; ++i) {
    const auto matrices = [&](const std::byte* data, Index Dimension::* stride) {
      const Index offset =
          i % dims[2].count * (dims[2].*stride) + i / dims[2].count * (dims[3].*stride);
      return StridedMatrices{address_of(data) + offset * kFloatBytes, dims[0].*stride,
                             dims[1].*stride};
    };
    run_gemm(queue, {dims[1].count,
                     dims[0].count,
                     in.channels,
                     out.channels,
                     matrices(in.at(first[kZ], first[kY], first[kX]), &Dimension::in),
                     {filters.data, filters.channel_stride / kFloatBytes},
                     matrices(out.data, &Dimension::out),
                     accumulates});
  }
}

}  // namespace

Launches gemm_launches(Queue& queue, const Layer& layer, Constants& constants) {
  load_cublas(queue);
  const ConvTerms terms(queue, std::get<Convolution>(layer.op), kDirectLayout, constants);
  return {[&queue, terms](Inputs inputs, const View& out, Address) {
    for (const ConvTerms::Call& call : terms.calls(inputs, out)) {
      const Tensor sums = Tensor::of(call.out);
      kernel::Epilogue epilogue = call.epilogue;
      const bool accumulates = epilogue.addend.data == sums.data;
      if (accumulates) epilogue.addend = {};
      multiply(queue, call, accumulates);
      if (epilogue.bias.address != 0 || epilogue.addend.data != 0)
        queue.launch(Domain::of(call.out), kernel::ApplyEpilogue{sums, sums, epilogue});
    }
  }};
}

std::optional<AlgorithmInfo> gemm_algorithm(Queue& queue, const Layer& layer) {
  constexpr double kShareOfPeak = 0.75;
  constexpr int kOutsOfABlock = 32;  // The least that cuBLAS computes at once.
  if (layer.precision != Precision::fp32 || !has_one_tap_per_output(layer)) return std::nullopt;
  Constants constants;
  gemm_launches(queue, layer, constants);
  const double multiplying = macs_per_pixel(layer) * std::max(kOutsOfABlock, layer.channels) /
                             layer.channels / (kShareOfPeak * queue.gpu().macs_per_second());
  const double seconds = multiplying + seconds_to_stream_pixel(queue.gpu(), layer);
  return AlgorithmInfo{.algorithm = kGemm,
                       .prepared_bytes = constants.bytes(),
                       .seconds_per_call = (layer.inputs + 1) * kSecondsPerLaunch,
                       .seconds_per_tile = seconds,
                       .gemm_share = multiplying / seconds};
}

}  // namespace tilewise::cuda
