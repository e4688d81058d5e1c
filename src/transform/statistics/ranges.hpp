#pragma once

#include "transform/lazy_image.hpp"
#include "transform/lazy_statistic.hpp"
#include "transform/statistics/statistics.hpp"

namespace tilewise {

/// One range for each plane or for all, and within that for each channel or for all.
using Ranges = std::vector<ChannelStatistics::Range>;

struct RangeQuery {
  Normalization statistic;  ///< `standard` or `percentile`.
  bool joint = false;       ///< All channels count together.
  bool by_plane = false;
  bool interpolates = true;  ///< As for `percentiles`.
};

/// The ranges are computed once for an image and its copies.
LazyStatistic<Ranges> channel_ranges(const LazyImage& image, const RangeQuery& query);

}  // namespace tilewise
