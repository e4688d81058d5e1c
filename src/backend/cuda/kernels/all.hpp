#pragma once

#include "backend/cuda/kernels/colours.hpp"
#include "backend/cuda/kernels/convolutions.hpp"
#include "backend/cuda/kernels/copies.hpp"
#include "backend/cuda/kernels/packing.hpp"
#include "backend/cuda/kernels/pointwise.hpp"
#include "backend/cuda/kernels/pullbacks.hpp"
#include "backend/cuda/kernels/reductions.hpp"
#include "backend/cuda/kernels/resampling.hpp"
#include "backend/cuda/kernels/warps.hpp"
#include "backend/cuda/kernels/winograd.hpp"

// clang-format off
/// Calls a macro with the name of each kernel, which is also that of its entry in the GPU's code.
#define TILEWISE_KERNELS(X) \
  X(Copy) X(Smooth) X(WarpBytes) X(WarpAny) X(Rescale) X(Gamma) X(Mix) X(Hue) X(Restain) \
  X(Noise) X(Select) X(Largest) X(Above) X(RescaleIntegers) X(Rectify) X(Activate) X(Scale) \
  X(Combine) X(Drop) X(Rearrange) X(Normalize) X(FindLargest) X(PoolChannels) \
  X(StandardizeImage) X(StandardizeGroups) X(Unrectify) X(Deactivate) X(Unscale) X(Unnormalize) \
  X(UnpoolChannels) X(Unarrange) X(Unpeak) X(UnstandardizeGroups) X(UnstandardizeImage) \
  X(SlopeOfLoss) X(Gather) X(ResetPartials) X(Accumulate) X(WriteStatistic) X(OfferPeaks) \
  X(WritePeaks) X(AddToTally) X(JoinSlices) X(WriteTally) X(Convolve) X(Pack) X(Unpack) \
  X(Correlate) X(FindNan) X(FiltersToPoints) X(ToPoints) X(FromPoints)
// clang-format on

namespace tilewise::cuda {

inline constexpr unsigned kBlockThreads = 256;

#define TILEWISE_LISTED(Name) Name,
enum class KernelNumber { TILEWISE_KERNELS(TILEWISE_LISTED) };
#undef TILEWISE_LISTED
#define TILEWISE_NUMBERED(Name) \
  constexpr KernelNumber number_of(const kernel::Name&) { return KernelNumber::Name; }
TILEWISE_KERNELS(TILEWISE_NUMBERED)
#undef TILEWISE_NUMBERED

/// What one thread of a launch does.
template <class Body>
TILEWISE_ANYWHERE void run_thread(const Sites& sites, const Body& body, unsigned block,
                                  unsigned thread) {
  const Index number = Index{block} * kBlockThreads + thread;
  if (number < sites.count()) body(sites[number]);
}

}  // namespace tilewise::cuda
