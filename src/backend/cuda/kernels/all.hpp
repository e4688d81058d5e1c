#pragma once

#include "backend/cuda/kernels/backward.hpp"
#include "backend/cuda/kernels/colours.hpp"
#include "backend/cuda/kernels/convolutions.hpp"
#include "backend/cuda/kernels/copies.hpp"
#include "backend/cuda/kernels/pointwise.hpp"
#include "backend/cuda/kernels/reductions.hpp"
#include "backend/cuda/kernels/resampling.hpp"
#include "backend/cuda/kernels/warps.hpp"
#include "backend/cuda/kernels/winograd.hpp"

// clang-format off
/// Calls a macro with the name of each kernel, which is also that of its entry in the GPU's code.
#define TILEWISE_KERNELS(X) \
  X(Copy) X(BlurAxis) X(WarpBilinearU8) X(WarpAny) X(Rescale) X(Gamma) X(Mix) X(Hue) X(Restain) \
  X(Noise) X(Select) X(ArgMax) X(Threshold) X(RescaleIntegers) X(ReluClipForward) \
  X(ActivationForward) X(ChannelAffineForward) X(BinaryForward) X(DropoutForward) \
  X(DepthToSpaceForward) X(SoftmaxForward) X(ArgMaxForward) X(ChannelPoolForward) \
  X(NormalizeImage) X(NormalizeGroups) X(ReluClipBackward) X(ActivationBackward) \
  X(ChannelAffineBackward) X(SoftmaxBackward) X(ChannelPoolBackward) X(DepthToSpaceBackward) \
  X(GlobalMaxBackward) X(NormalizeGroupsBackward) X(NormalizeImageBackward) X(LossBackward) \
  X(Gather) X(ResetPartials) X(Accumulate) X(WriteStatistic) X(AccumulateArgMax) X(WriteArgMax) \
  X(AccumulateLoss) X(FoldSlices) X(WriteLoss) X(Convolve) X(ApplyEpilogue) \
  X(ArrangeFilters) X(AddFilters) X(WeightGradient) X(CopyVectors) \
  X(FindNan) X(WinogradFilterTransform) X(WinogradInputTransform) X(WinogradOutputTransform)
// clang-format on

namespace tilewise::cuda {

inline constexpr unsigned kBlockThreads = 256;
/// How many blocks must fit on a multiprocessor, or 0 for the compiler's choice, with which
/// `Convolve` would spill its sums.
template <class Body>
inline constexpr int kMinBlocks = std::is_same_v<Body, kernel::Convolve> ? 2 : 0;

#define TILEWISE_LISTED(Name) Name,
enum class KernelNumber { TILEWISE_KERNELS(TILEWISE_LISTED) };
#undef TILEWISE_LISTED
#define TILEWISE_NUMBERED(Name) \
  constexpr KernelNumber number_of(const kernel::Name&) { return KernelNumber::Name; }
TILEWISE_KERNELS(TILEWISE_NUMBERED)
#undef TILEWISE_NUMBERED

/// What one thread of a launch does.
template <class Body>
TILEWISE_HOST_DEVICE void run_thread(const IndexRange& elements, const Body& body, unsigned block,
                                     unsigned thread) {
  const Index number = Index{block} * kBlockThreads + thread;
  if (number >= elements.count()) return;
  const ElementIndex element = elements[number];
  body(element.with_channel(element.c * kChannelsPerThread<Body>));
}

}  // namespace tilewise::cuda
