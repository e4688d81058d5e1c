#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/box.hpp"

// Planar formats store channels in parts, such as pages or chunks, with equally many in each.

namespace tilewise {

/// Channels that are consecutive both in a part and in the array.
struct ChannelRun {
  int from;  ///< The first channel's index in the part.
  int to;    ///< Its index in the array.
  int count;
};

/// The runs in each part, by the part's number.
using ChannelParts = std::map<Index, std::vector<ChannelRun>>;

/// Returns the parts that hold these stored channels, which the array has in this order.
ChannelParts channel_runs(std::span<const int> channels, Index per_part);

std::vector<int> all_channels(int count);
/// Returns `channels[i]` for each i of `indices`.
std::vector<int> channels_at(std::span<const int> channels, std::span<const int> indices);

}  // namespace tilewise
