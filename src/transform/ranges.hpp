#pragma once

#include "core/survey.hpp"
#include "transform/picture.hpp"
#include "transform/statistics.hpp"

namespace tilewise {

/// For each plane or for all, and within that for each channel or for all.
using Ranges = std::vector<ChannelStatistics::Range>;

struct RangeQuery {
  Normalization statistic;  ///< `standard` or `percentile`.
  bool joint = false;       ///< All channels count together.
  bool by_plane = false;
  bool interpolates = true;  ///< As for `percentiles`.
};

/// It is measured once for a picture and its copies.
Survey<Ranges> survey_ranges(const Picture& picture, const RangeQuery& query);

}  // namespace tilewise
