#pragma once

#include "backend/common/phases.hpp"
#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

/// How an algorithm wants its filters stored.
struct FilterLayout {
  DType dtype = DType::f32;
  bool outputs_last = false;  ///< Otherwise the input channels are last, as in cuDNN's KRSC.
  int multiple = 1;           ///< The channels are padded with zeros to a multiple of this.

  /// cuDNN has engines for the four channels of a first layer.
  int padded(Index channels) const {
    return static_cast<int>(
        round_up(channels, channels <= 4 && !outputs_last ? std::min(multiple, 4) : multiple));
  }
  int padded_inputs(Index channels) const {
    return outputs_last ? static_cast<int>(channels) : padded(channels);
  }
  /// Returns a dense tensor of filters. See kernels/convolutions.hpp.
  Tensor tensor_at(Address data, Index out_channels, const Extent& kernel, Index in_channels) const;
  Index bytes(Index out_channels, const Extent& kernel, Index in_channels) const;
};

/// What `kernel::DirectSum` reads.
inline constexpr FilterLayout kDirectLayout = {.outputs_last = true, .multiple = kLanes};

/// A Convolution as plain ones, each of one input: a term for each phase and concatenated input.
/// The terms of a phase accumulate in the output, and the last has the bias and the activation.
class ConvTerms {
 public:
  /// One term's part in a call of the layer. The views are addressed by the phase's positions.
  struct Call {
    View in;  ///< It may be empty.
    View out;
    std::array<SlidingWindow, 3> window;
    Tensor filters;
    kernel::Epilogue epilogue;
  };

  ConvTerms(const Queue& queue, const Convolution& op, const FilterLayout& layout,
            Constants& constants);

  const Convolution& op() const { return *op_; }
  /// For a convolution that is not transposed.
  const Tensor& filters_of(size_t input) const { return filters_[input]; }
  /// Returns the calls in the order in which they must run.
  std::vector<Call> calls(Inputs inputs, const View& out) const;
  kernel::DirectSum direct_sum(const Call& call) const;

 private:
  const Convolution* op_;
  std::vector<Phase> phases_;
  std::vector<Tensor> filters_;  // By phase, and then by input.
  Pointer<float> bias_;
};

/// Returns the result of a ConvBackwardWeights, which has ONNX's layout, as a tensor of filters.
Tensor filters_in(const View& result, const ConvBackwardWeights& op);

}  // namespace tilewise::cuda
