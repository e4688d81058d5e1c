#pragma once

#include "backend/common/pixel_loss.hpp"
#include "backend/common/statistics.hpp"
#include "backend/cuda/kernels/one_lane.hpp"
#include "backend/cuda/kernels/vectors.hpp"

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
  static constexpr bool kIsVectorized = true;
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& first) const {
    using Kind = GlobalPool::Kind;
    const auto moment = [&](Index offset) {
      return load_vector(moments, {first.n, moments.box.origin(), offset + first.c});
    };
    const Vector mean = moments.data != 0 ? moment(0) : Vector{};
    Lanes<double> totals{};
    Lanes<double> products{};
    Vector largest = vector_of([](int) { return -kInfinity; });
    partials.for_each_pixel(pixels, first, [&](const ElementIndex& at) {
      const Vector x = load_vector(in, at);
      const Vector other = kind == Kind::sum_of_products ? load_vector(second, at) : x;
      for_each_lane([&](int i) {
        if (kind == Kind::maximum) largest[i] = lane::nan_max(largest[i], x[i]);
        if (kind != Kind::maximum) totals[i] += x[i];
        if (partials.channels > in.channels) products[i] += x[i] * (double{other[i]} - mean[i]);
      });
    });
    const Vector factor =
        moments.data != 0 ? moment(in.channels) : vector_of([](int) { return 1.0F; });
    const Pointer own = partials.of(first.n, first.at[kX]) + first.c;
    for_each_lane([&](int i) {
      if (first.c + i >= in.channels) return;
      own[i] = kind == Kind::maximum ? lane::nan_max(static_cast<float>(own[i]), largest[i])
                                     : own[i] + totals[i];
      if (partials.channels > in.channels) own[in.channels + i] += products[i] * factor[i];
    });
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

/// Reduces partial results to fewer slices, by their sums or their maxima.
struct FoldSlices {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    double total = from.of(element.n, element.at[kX])[element.c];
    for (Index slice = element.at[kX] + to.slices; slice < from.slices; slice += to.slices) {
      const double value = from.of(element.n, slice)[element.c];
      total = is_maximum ? lane::nan_max(static_cast<float>(total), static_cast<float>(value))
                         : total + value;
    }
    to.of(element.n, element.at[kX])[element.c] = total;
  }
  Partials from, to;
  bool is_maximum;
};

/// A thread computes a sample. It adds the other slices to the first.
struct WriteLoss {
  TILEWISE_HOST_DEVICE void operator()(const ElementIndex& element) const {
    const Pointer totals = partials.of(element.n, 0);
    for (Index i = out.channels; i < partials.slices * out.channels; ++i)
      totals[i % out.channels] += totals[i];
    if (is_dice) set_dice_loss(totals, out.channels);
    for (int c = 0; c < out.channels; ++c) out.from(element)[c] = static_cast<float>(totals[c]);
  }
  Tensor out;
  Partials partials;
  bool is_dice;
};

}  // namespace tilewise::cuda::kernel
