#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

/// The layout of weights, from the slowest axis. "First" and "second" are the first two axes of
/// ONNX's weight tensor. A tap is a position in the kernel.
enum class FilterLayout {
  onnx,           ///< First, second, tap.
  channels_last,  ///< First, tap, second.
  outputs_last,   ///< Tap, input, output: neighbouring threads read neighbouring weights.
};

/// Runs a Convolution or a ConvBackwardWeights on our own kernels, with weights in any layout and
/// type.
class DirectLayer {
 public:
  DirectLayer(const Queue& queue, const Layer& layer, FilterLayout order, DType type,
              Constants& constants);

  /// `part` is a region of the output, or for a weight gradient, of the first input.
  void run(Inputs inputs, const View& out, const Domain& part) const;

  // These give the parts of a Convolution to the other algorithms.
  const kernel::Filters& filters() const { return filters_; }
  Inputs concatenated_inputs(Inputs inputs) const {
    return inputs.first(op_->input_channels.size());
  }
  kernel::DirectSum direct_sum(const kernel::Operand& input, Index first_channel) const;
  kernel::Epilogue epilogue(Inputs inputs) const;

 private:
  const Queue* queue_;
  const Convolution* op_;
  const ConvBackwardWeights* gradient_;
  kernel::Filters filters_;
  Pointer<float> scale_;
  Pointer<float> bias_;
};

}  // namespace tilewise::cuda
