#pragma once

#include <vector>

#include "transform/lazy_image.hpp"
#include "transform/lazy_statistic.hpp"

namespace tilewise {

/// The offset and scale for normalising a channel: its mean and standard deviation, or a low
/// percentile and the distance from it to a high one.
struct ChannelRange {
  double start = 0;
  double length = 1;
};

/// Indexed by plane, and then by channel. Either dimension has length 1 if its range is shared.
using Ranges = std::vector<ChannelRange>;

struct RangeQuery {
  Normalization statistic;  ///< `standard` or `percentile`.
  bool joint = false;       ///< Whether all channels are pooled into one statistic.
  bool by_plane = false;
  bool interpolates = true;  ///< NumPy's `linear` percentiles, or else its `inverted_cdf`.
};

/// The ranges are exact, and are computed once for an image and its copies. Invalid values and
/// infinities do not count.
LazyStatistic<Ranges> channel_ranges(const LazyImage& image, const RangeQuery& query);

}  // namespace tilewise
