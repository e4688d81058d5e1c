#pragma once

#include <optional>

#include "backend/cuda/libraries/cudnn.hpp"
#include "backend/cuda/queue.hpp"

// The convolutions of cuDNN and cuBLAS, on dense operands that need no padding. As in cuDNN, x is
// the forward input, w the weights and y the forward output, in the backward directions too. The
// weights' first axis is that of y's channels.

namespace tilewise::cuda {

/// The part of a convolution that is the same in every call.
struct ConvProblem {
  Extent kernel() const { return {window[kZ].kernel, window[kY].kernel, window[kX].kernel}; }
  /// Whether planes are independent, and so count as further samples.
  bool is_2d() const { return window[kZ].span() == 1 && window[kZ].stride == 1; }
  /// Returns the positions of x that these positions of y read.
  Box covered_by(const Box& y) const {
    return {
        {window[kZ].covered_by(y[kZ]), window[kY].covered_by(y[kY]), window[kX].covered_by(y[kX])}};
  }

  ConvDirection direction;
  std::array<SlidingWindow, 3> window;
  int groups;
  int x_channels;
  int y_channels;
  Precision precision;
};

/// An operand's strides, in elements.
struct Strides {
  Index sample;
  Index channel;
  Extent axes;
};

inline Strides dense_strides(const ConvProblem& problem, bool channels_last, Index channels,
                             const Extent& extent) {
  const Index plane = extent[kY] * extent[kX];
  const Index sample = channels * volume(extent);
  if (channels_last) return {sample, 1, {plane * channels, extent[kX] * channels, channels}};
  if (problem.is_2d()) return {sample, plane, {plane * channels, extent[kX], 1}};
  return {sample, volume(extent), {plane, extent[kX], 1}};
}

/// One algorithm of one library, for a ConvProblem.
class LibraryAlgorithm {
 public:
  struct Traits {
    Algorithm name;
    /// Its GMAC/s, relative to the GPU's float32 peak. It is a guess, which timings replace.
    double speed;
    DType operands;  ///< The type of its inputs.
    DType results;
    bool channels_last;
    bool is_less_accurate = false;
  };

  explicit LibraryAlgorithm(const Traits& given) : traits(given) {}
  virtual ~LibraryAlgorithm() = default;

  /// Returns the workspace for this many samples with y of this size, or nothing if the call is
  /// unsupported.
  virtual std::optional<Index> workspace_bytes(Index samples, const Extent& y) = 0;
  /// How often `run` calls the library.
  virtual Index calls(Index /*samples*/, const Extent& /*y*/) const { return 1; }
  /// A weight gradient is added to `w`. The other directions overwrite their output.
  virtual void run(Index samples, const Extent& y_extent, Address x, Address w, Address y,
                   Address workspace, Index workspace_bytes) = 0;

  const Traits traits;
};

using LibraryAlgorithms = std::vector<std::shared_ptr<LibraryAlgorithm>>;

/// Lists only the deterministic algorithms.
LibraryAlgorithms cudnn_algorithms(Queue& queue, const ConvProblem& problem);
/// Lists one algorithm for a 1 x 1 convolution, or for a transposed one whose kernel equals its
/// stride.
LibraryAlgorithms cublas_algorithms(Queue& queue, const ConvProblem& problem);

/// The type that the tensor cores are given at this precision.
constexpr DType compute_type_of(Precision precision) {
  return precision == Precision::fp16   ? DType::f16
         : precision == Precision::bf16 ? DType::bf16
                                        : DType::f32;
}
/// The usual speed of the tensor cores, relative to float32.
constexpr double speedup_of(Precision precision) {
  return precision == Precision::fp32 ? 1 : precision == Precision::tf32 ? 4 : 8;
}

}  // namespace tilewise::cuda
