#include "backend/cuda/layers/direct.hpp"

namespace tilewise::cuda {
namespace {

// The host holds this many rearranged weights at a time.
constexpr Index kWeightsAtOnce = Index{1} << 16;

// Writes the weights with their axes in this order, from the slowest.
template <class T>
void write_weights(const std::vector<float>& weights, const Extent& dims,
                   const std::array<int, 3>& order, Address to, const Constants& constants) {
  const Extent own = {dims[1] * dims[2], dims[2], 1};
  std::vector<T> chunk;
  Index written = 0;
  for (Index i = 0; i < dims[order[0]]; ++i) {
    for (Index j = 0; j < dims[order[1]]; ++j) {
      for (Index k = 0; k < dims[order[2]]; ++k)
        chunk.push_back(
            static_cast<T>(weights[i * own[order[0]] + j * own[order[1]] + k * own[order[2]]]));
      if (std::ssize(chunk) < kWeightsAtOnce && written + std::ssize(chunk) < volume(dims))
        continue;
      constants.write(Pointer<T>{to} + written, chunk);
      written += std::ssize(std::exchange(chunk, {}));
    }
  }
}

kernel::Filters put_filters(const Convolution& op, FilterLayout named, DType type,
                            Constants& constants) {
  const Index first_dim = op.transposed ? op.in_channels() : op.out_channels;
  const Index second_dim = (op.transposed ? op.out_channels : op.in_channels()) / op.groups;
  const Extent dims = {first_dim, second_dim, volume(op.kernel())};
  std::array order = {0, 1, 2};
  if (named == FilterLayout::channels_last) order = {0, 2, 1};
  if (named == FilterLayout::outputs_last)
    order = op.transposed ? std::array{2, 0, 1} : std::array{2, 1, 0};

  kernel::Filters filters = {
      constants.allocate<std::byte>(volume(dims) * size_of(type)).address, {}, type};
  filters.strides[order[2]] = size_of(type);
  for (const int i : {1, 0})
    filters.strides[order[i]] = filters.strides[order[i + 1]] * dims[order[i + 1]];
  if (constants.is_counting()) return filters;
  const auto write = type == DType::f32   ? write_weights<float>
                     : type == DType::f16 ? write_weights<Half>
                                          : write_weights<BFloat16>;
  write(*op.weights, dims, order, filters.data, constants);
  return filters;
}

}  // namespace

DirectLayer::DirectLayer(const Queue& queue, const Layer& layer, FilterLayout order, DType type,
                         Constants& constants)
    : queue_(&queue),
      op_(std::get_if<Convolution>(&layer.op)),
      gradient_(std::get_if<ConvBackwardWeights>(&layer.op)) {
  if (op_ == nullptr) return;
  filters_ = put_filters(*op_, order, type, constants);
  scale_ = constants.put(op_->scale);
  bias_ = constants.put(op_->bias);
}

kernel::DirectSum DirectLayer::direct_sum(const kernel::Operand& input, Index first_channel) const {
  return {input,
          first_channel,
          filters_,
          op_->window,
          op_->transposed,
          op_->in_channels() / op_->groups,
          op_->out_channels / op_->groups};
}

kernel::Epilogue DirectLayer::epilogue(Inputs inputs) const {
  return {scale_,
          bias_,
          op_->residual ? Tensor::of(inputs.back()) : Tensor{},
          op_->relu_clip,
          op_->activation.has_value(),
          op_->activation.value_or(Activation{})};
}

void DirectLayer::run(Inputs inputs, const View& out, const Domain& part) const {
  if (gradient_ != nullptr) {
    const Index second_dim = gradient_->second_channels / gradient_->groups;
    return part.with_channels(1).for_each_piece([&](const IndexRange& pixels) {
      queue_->launch({{0, second_dim}, Box::of(gradient_->kernel()), gradient_->first_channels},
                     kernel::WeightGradient{Tensor::of(inputs[0]),
                                            Tensor::of(inputs[1]),
                                            pixels,
                                            {address_of(out.data)},
                                            gradient_->window,
                                            gradient_->first_channels / gradient_->groups,
                                            second_dim});
    });
  }
  Index first = 0;
  for (const View& input : concatenated_inputs(inputs)) {
    const kernel::DirectSum sums = direct_sum({Tensor::of(input)}, first);
    first += input.channels;
    queue_->launch(part, kernel::Convolve{sums, Tensor::of(out), first == op_->in_channels(),
                                          epilogue(inputs)});
  }
}

}  // namespace tilewise::cuda
