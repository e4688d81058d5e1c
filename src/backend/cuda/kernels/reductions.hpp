#pragma once

#include "backend/common/pixel_loss.hpp"
#include "backend/common/statistics.hpp"
#include "backend/cuda/kernels/tensor.hpp"

// A reduction keeps partial results as doubles, for each output channel, sample and slice. Slice i
// takes every `slices`-th pixel from pixel i, so no sum depends on the order of threads. In the
// kernels that accumulate, a thread's x is its slice.

namespace tilewise::cuda::kernel {

struct Partials {
  constexpr Pointer<double> of(Index n, Index slice) const {
    return values + (n * slices + slice) * channels;
  }

  /// Calls `visit` with each pixel of a thread's slice, at the thread's sample and channel.
  template <class Visit>
  TILEWISE_HOST_DEVICE void for_each_pixel(const IndexRange& pixels, const ElementIndex& element,
                                           Visit visit) const {
    for (Index i = element.at[kX]; i < pixels.count(); i += slices)
      visit(element.with_pixel(pixels[i].at));
  }

  Pointer<double> values;
  Index slices;
  Index channels;
};

struct ResetPartials {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    partials.of(element.n, element.at[kX])[element.c] = value;
  }
  Partials partials;
  double value;
};

struct Accumulate {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    using Kind = GlobalPool::Kind;
    const Pointer totals = partials.of(element.n, element.at[kX]) + element.c;
    const bool has_moments = moments.data != 0;
    const double mean = has_moments ? moments.first_of(element.n)[element.c] : 0;
    const double factor = has_moments ? moments.first_of(element.n)[in.channels + element.c] : 1;
    double total = totals[0];
    double products = 0;
    partials.for_each_pixel(pixels, element, [&](const ElementIndex& at) {
      const double x = in[at];
      if (kind != Kind::maximum) total += x;
      if (kind == Kind::maximum && (x > total || std::isnan(x))) total = x;
      if (kind == Kind::moments) products += x * x;
      if (kind == Kind::sum_of_products) products += x * (second[at] - mean);
    });
    totals[0] = total;
    if (partials.channels > in.channels) totals[in.channels] += products * factor;
  }
  Tensor in, second, moments;
  IndexRange pixels;
  Partials partials;
  GlobalPool::Kind kind;
};

struct WriteStatistic {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Index together = op.across_batch ? batch : 1;
    out[element] =
        pooled_statistic(op, partials.of(element.n / together * together, 0),
                         together * partials.slices, out.channels, together * pixels, element.c);
  }
  Tensor out;
  Partials partials;
  GlobalPool op;
  Index batch;
  Index pixels;
};

struct AccumulateArgMax {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer best = partials.of(element.n, element.at[kX]) + element.c;
    partials.for_each_pixel(pixels, element, [&](const ElementIndex& at) {
      update_argmax(in[at], -static_cast<double>(op.flat_index(at.at)), best[0], best[in.channels]);
    });
  }
  Tensor in;
  IndexRange pixels;
  Partials partials;
  GlobalArgMax op;
};

struct WriteArgMax {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Index half = out.channels / 2;
    const Index number =
        argmax_index(partials.of(element.n, 0), partials.slices, half, element.c % half);
    const Index digit =
        element.c < half ? number / GlobalArgMax::kBase : number % GlobalArgMax::kBase;
    out[element] = static_cast<float>(digit);
  }
  Tensor out;
  Partials partials;
};

struct AccumulateLoss {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    partials.for_each_pixel(pixels, element, [&](const ElementIndex& at) {
      PixelLoss(loss_params, scores.from(at), target.from(at))
          .add_to(partials.of(element.n, element.at[kX]));
    });
  }
  Tensor scores, target;
  IndexRange pixels;
  Partials partials;
  LossParams<Pointer<float>> loss_params;
};

/// Adds each sample's other slices to its first.
struct SumSlices {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    double total = 0;
    for (Index slice = 0; slice < partials.slices; ++slice)
      total += partials.of(element.n, slice)[element.c];
    partials.of(element.n, 0)[element.c] = total;
  }
  Partials partials;
};

/// It runs after SumSlices. A thread computes a sample.
struct WriteLoss {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer totals = partials.of(element.n, 0);
    if (is_dice) set_dice_loss(totals, out.channels);
    for (int c = 0; c < out.channels; ++c) out.from(element)[c] = static_cast<float>(totals[c]);
  }
  Tensor out;
  Partials partials;
  bool is_dice;
};

}  // namespace tilewise::cuda::kernel
