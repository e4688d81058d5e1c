#pragma once

#include <optional>

#include "backend/cuda/libraries/cudnn.hpp"
#include "backend/cuda/queue.hpp"

// The libraries' convolutions, on dense operands that need no padding. The window slides over x and
// makes y, whichever of the three is computed. The weights' first axis is that of y's channels.

namespace tilewise::cuda {

/// What stays the same from call to call.
struct Problem {
  Extent kernel() const { return {window[kZ].kernel, window[kY].kernel, window[kX].kernel}; }
  /// Whether planes are independent, and so count as further samples.
  bool is_flat() const { return window[kZ].span() == 1 && window[kZ].stride == 1; }
  /// The positions of x under these of y.
  Box covered_by(const Box& y) const {
    return {
        {window[kZ].covered_by(y[kZ]), window[kY].covered_by(y[kY]), window[kX].covered_by(y[kX])}};
  }

  Product product;
  std::array<Window, 3> window;
  int groups;
  int x_channels;
  int y_channels;
  Precision precision;
};

/// Of an operand, in values.
struct Strides {
  Index sample;
  Index channel;
  Extent axes;
};

inline Strides dense_strides(const Problem& problem, bool channels_last, Index channels,
                             const Extent& extent) {
  const Index plane = extent[kY] * extent[kX];
  const Index sample = channels * volume(extent);
  if (channels_last) return {sample, 1, {plane * channels, extent[kX] * channels, channels}};
  if (problem.is_flat()) return {sample, plane, {plane * channels, extent[kX], 1}};
  return {sample, volume(extent), {plane, extent[kX], 1}};
}

/// One algorithm of one library, for a Problem.
class Engine {
 public:
  struct Traits {
    Algorithm name;
    /// Its products a second, as a share of the GPU's in float32. A guess, which timings replace.
    double speed;
    Real operands;  ///< The type of what it reads.
    Real results;
    bool channels_last;
    bool rounds_coarsely = false;
  };

  explicit Engine(const Traits& given) : traits(given) {}
  virtual ~Engine() = default;

  /// For this many samples, with y of this size. Nothing if it cannot make that call.
  virtual std::optional<Index> workspace_bytes(Index samples, const Extent& y) = 0;
  /// How often `run` calls the library.
  virtual Index calls(Index /*samples*/, const Extent& /*y*/) const { return 1; }
  /// The gradient by the weights is added to `w`. The others replace what was there.
  virtual void run(Index samples, const Extent& y_extent, Address x, Address w, Address y,
                   Address workspace, Index workspace_bytes) = 0;

  const Traits traits;
};

using Engines = std::vector<std::shared_ptr<Engine>>;

/// Only those whose sums are the same in every run.
Engines cudnn_engines(Queue& queue, const Problem& problem);
/// One, for a window of one pixel, or for a transposed one that is as long as its stride.
Engines cublas_engines(Queue& queue, const Problem& problem);

/// The type that the tensor cores are given at this precision.
constexpr Real real_of(Precision precision) {
  return precision == Precision::fp16   ? Real::fp16
         : precision == Precision::bf16 ? Real::bf16
                                        : Real::fp32;
}
/// Their usual speed, over that in float32.
constexpr double gain_of(Precision precision) {
  return precision == Precision::fp32 ? 1 : precision == Precision::tf32 ? 4 : 8;
}

}  // namespace tilewise::cuda
