#include "backend/cuda/layers/conv_terms.hpp"

namespace tilewise::cuda {
namespace {

bool has_taps(const Phase& phase) {
  return std::ranges::none_of(phase, [](const AxisPhase& axis) { return axis.taps.empty(); });
}

Extent kernel_of(const Phase& phase) {
  return {phase[kZ].window.kernel, phase[kY].window.kernel, phase[kX].window.kernel};
}

// The taps of a phase are evenly spaced in the model's kernel.
kernel::ArrangeFilters arrangement(const Convolution& op, const Phase& phase, Index first_in) {
  const Index outs = op.out_channels / op.groups;
  kernel::ArrangeFilters body = {.out_channels = op.out_channels,
                                 .out_per_group = outs,
                                 .group_stride = op.filter_offset(outs, 0),
                                 .out_stride = op.filter_offset(1, 0),
                                 .in_stride = op.filter_offset(0, 1)};
  Index first = op.filter_offset(0, first_in);
  Index stride = 1;
  for (const int a : {kX, kY, kZ}) {
    const std::vector<Index>& taps = phase[a].taps;
    first += taps.front() * stride;
    body.tap_strides[a] = taps.size() > 1 ? (taps[1] - taps[0]) * stride : 0;
    stride *= op.window[a].kernel;
  }
  body.weights = Pointer<float>{} + first;
  return body;
}

}  // namespace

Tensor FilterLayout::tensor_at(Address data, Index out_channels, const Extent& kernel,
                               Index in_channels) const {
  const int ins = padded_inputs(in_channels);
  Tensor tensor = Tensor::of(View::dense(as_pointer(data), dtype, ins, Box::of(kernel)));
  if (!outputs_last) return tensor;
  const Index outs = padded(out_channels);
  tensor.batch_stride = tensor.channel_stride;
  tensor.channel_stride *= outs;
  for (Index& stride : tensor.stride) stride *= outs;
  return tensor;
}

Index FilterLayout::bytes(Index out_channels, const Extent& kernel, Index in_channels) const {
  return padded(out_channels) * volume(kernel) * padded_inputs(in_channels) * size_of(dtype);
}

ConvTerms::ConvTerms(const Queue& queue, const Convolution& op, const FilterLayout& layout,
                     Constants& constants)
    : op_(&op), phases_(phases_of(op)), bias_(constants.put(op.bias)) {
  const Pointer scale = constants.put(op.scale);
  const Pointer weights = constants.allocate<float>(op.out_channels * volume(op.kernel()) *
                                                    op.in_channels() / op.groups);
  if (!constants.is_counting()) constants.write(weights, *op.weights);
  for (const Phase& phase : phases_) {
    Index first_in = 0;
    for (const int channels : op.input_channels) {
      Tensor& filters = filters_.emplace_back();
      if (!has_taps(phase)) continue;
      const Index ins = channels / op.groups;
      const Index bytes = layout.bytes(op.out_channels, kernel_of(phase), ins);
      filters = layout.tensor_at(constants.allocate<std::byte>(bytes).address, op.out_channels,
                                 kernel_of(phase), ins);
      kernel::ArrangeFilters body = arrangement(op, phase, std::exchange(first_in, first_in + ins));
      body.weights.address += weights.address;
      body.scale = scale;
      body.out = filters;
      body.in_channels = ins;
      const Interval outs = {0, layout.padded(op.out_channels)};
      if (!constants.is_counting()) queue.launch({outs, filters.box, filters.channels}, body);
    }
  }
}

std::vector<ConvTerms::Call> ConvTerms::calls(Inputs inputs, const View& out) const {
  const size_t count = op_->input_channels.size();
  std::vector<Call> found;
  for (size_t i = 0; i < filters_.size(); ++i) {
    const Phase& phase = phases_[i / count];
    const Box positions = positions_in(phase, out.box);
    if (positions.empty()) continue;
    Call& call = found.emplace_back(
        inputs[i % count], phase_view(out, phase, positions),
        std::array{phase[kZ].window, phase[kY].window, phase[kX].window}, filters_[i]);
    if (!has_taps(phase)) call.in.box = {};
    if (i % count == count - 1)
      call.epilogue = {bias_,
                       {},
                       op_->relu_clip,
                       op_->activation.has_value(),
                       op_->activation.value_or(Activation{})};
    if (i % count > 0) {
      call.epilogue.addend = Tensor::of(call.out);
    } else if (op_->residual) {
      call.epilogue.addend = Tensor::of(phase_view(inputs.back(), phase, positions));
    }
  }
  return found;
}

kernel::DirectSum ConvTerms::direct_sum(const Call& call) const {
  return {Tensor::of(call.in), call.filters, call.window, op_->out_channels,
          op_->out_channels / op_->groups};
}

Tensor filters_in(const View& result, const ConvBackwardWeights& op) {
  const int ins = op.second_channels / op.groups;
  Tensor tensor = Tensor::of(View::dense(result.data, DType::f32, 1, Box::of(op.kernel())));
  tensor.channels = ins;
  tensor.channel_stride = tensor.batch_stride;
  tensor.batch_stride *= ins;
  return tensor;
}

}  // namespace tilewise::cuda
