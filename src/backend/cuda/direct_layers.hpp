#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

/// How weights lie, from the slowest axis. The first and the second are ONNX's.
enum class FilterOrder {
  onnx,          ///< First, second, tap.
  taps_between,  ///< First, tap, second.
  outputs_last,  ///< Tap, input, output: neighbouring threads read neighbouring weights.
};

/// A Convolution or a FilterGradient by our own kernels, with its weights in any order and type.
class DirectLayer {
 public:
  DirectLayer(const Queue& queue, const Layer& layer, FilterOrder order, Real real,
              Constants& constants);

  /// `part` is of the output, or for a gradient of the first input.
  void run(Inputs inputs, const View& out, const Domain& part) const;

  // The pieces of a Convolution, for those who run it otherwise.
  const kernel::Filters& filters() const { return filters_; }
  Inputs joined(Inputs inputs) const { return inputs.first(op_->input_channels.size()); }
  kernel::Products products(const kernel::Operand& input, Index first_channel) const;
  kernel::Ending ending(Inputs inputs) const;

 private:
  const Queue* queue_;
  const Convolution* op_;
  const FilterGradient* gradient_;
  kernel::Filters filters_;
  Pointer<float> scale_;
  Pointer<float> bias_;
};

}  // namespace tilewise::cuda
