#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/box.hpp"

// Planar formats store channels in parts, each of which has the same number of them.

namespace tilewise {

/// Channels that follow each other both in a part and in the array.
struct ChannelRun {
  int from;  ///< The first channel's index in the part.
  int to;
  int count;
};

/// The runs in each part, by the part's number.
using ChannelParts = std::map<Index, std::vector<ChannelRun>>;

/// The parts that hold these stored channels, which become the array's in this order.
ChannelParts channel_runs(std::span<const int> channels, Index per_part);

std::vector<int> all_channels(int count);
std::vector<int> channels_at(std::span<const int> channels, std::span<const int> indices);

}  // namespace tilewise
