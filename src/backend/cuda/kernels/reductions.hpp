#pragma once

#include "backend/comparison.hpp"
#include "backend/cuda/kernels/tensor.hpp"
#include "backend/statistics.hpp"

// A reduction keeps doubles for each channel of its output, for each sample and each slice. A slice
// takes a fixed share of every box's pixels, so no sum depends on the order of threads. In the
// kernels that add to them, a site's x is its slice.

namespace tilewise::cuda::kernel {

struct Partials {
  constexpr Pointer<double> of(Index n, Index slice) const {
    return values + (n * slices + slice) * channels;
  }

  /// Calls `visit` with each pixel of a site's slice, at the site's sample and channel.
  template <class Visit>
  TILEWISE_ANYWHERE void for_each_pixel(const Sites& pixels, const Site& site, Visit visit) const {
    for (Index i = site.at[kX]; i < pixels.count(); i += slices)
      visit(site.with_pixel(pixels[i].at));
  }

  Pointer<double> values;
  Index slices;
  Index channels;
};

struct ResetPartials {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    partials.of(site.n, site.at[kX])[site.c] = value;
  }
  Partials partials;
  double value;
};

struct Accumulate {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    using Kind = GlobalPool::Kind;
    const Pointer totals = partials.of(site.n, site.at[kX]) + site.c;
    const bool has_moments = moments.data != 0;
    const double mean = has_moments ? moments.first_of(site.n)[site.c] : 0;
    const double factor = has_moments ? moments.first_of(site.n)[in.channels + site.c] : 1;
    double total = totals[0];
    double products = 0;
    partials.for_each_pixel(pixels, site, [&](const Site& at) {
      const double x = in[at];
      if (kind != Kind::maximum) total += x;
      if (kind == Kind::maximum && (x > total || std::isnan(x))) total = x;
      if (kind == Kind::moments) products += x * x;
      if (kind == Kind::products) products += x * (second[at] - mean);
    });
    totals[0] = total;
    if (partials.channels > in.channels) totals[in.channels] += products * factor;
  }
  Tensor in, second, moments;
  Sites pixels;
  Partials partials;
  GlobalPool::Kind kind;
};

struct WriteStatistic {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Index together = op.across_batch ? batch : 1;
    out[site] =
        pooled_statistic(op, partials.of(site.n / together * together, 0),
                         together * partials.slices, out.channels, together * pixels, site.c);
  }
  Tensor out;
  Partials partials;
  GlobalPool op;
  Index batch;
  Index pixels;
};

struct OfferPeaks {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Pointer best = partials.of(site.n, site.at[kX]) + site.c;
    partials.for_each_pixel(pixels, site, [&](const Site& at) {
      offer_peak(in[at], -static_cast<double>(op.number_of(at.at)), best[0], best[in.channels]);
    });
  }
  Tensor in;
  Sites pixels;
  Partials partials;
  Peak op;
};

struct WritePeaks {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Index half = out.channels / 2;
    const Index number = peak_number(partials.of(site.n, 0), partials.slices, half, site.c % half);
    const Index digit = site.c < half ? number / Peak::kBase : number % Peak::kBase;
    out[site] = static_cast<float>(digit);
  }
  Tensor out;
  Partials partials;
};

struct AddToTally {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    partials.for_each_pixel(pixels, site, [&](const Site& at) {
      Comparison(criteria, scores.from(at), target.from(at))
          .add_to(partials.of(site.n, site.at[kX]));
    });
  }
  Tensor scores, target;
  Sites pixels;
  Partials partials;
  Criteria<Pointer<float>> criteria;
};

/// Adds each sample's other slices to its first.
struct JoinSlices {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    double total = 0;
    for (Index slice = 0; slice < partials.slices; ++slice)
      total += partials.of(site.n, slice)[site.c];
    partials.of(site.n, 0)[site.c] = total;
  }
  Partials partials;
};

/// After that. A site is a sample.
struct WriteTally {
  TILEWISE_ANYWHERE void operator()(const Site& site) const {
    const Pointer totals = partials.of(site.n, 0);
    if (is_dice) set_dice_loss(totals, out.channels);
    for (int c = 0; c < out.channels; ++c) out.from(site)[c] = static_cast<float>(totals[c]);
  }
  Tensor out;
  Partials partials;
  bool is_dice;
};

}  // namespace tilewise::cuda::kernel
