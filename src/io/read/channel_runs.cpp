#include "io/read/channel_runs.hpp"

#include <numeric>

namespace tilewise {

ChannelParts channel_runs(std::span<const int> channels, Index per_part) {
  ChannelParts by_part;
  for (int to = 0; to < std::ssize(channels); ++to) {
    std::vector<ChannelRun>& runs = by_part[channels[to] / per_part];
    const auto from = static_cast<int>(channels[to] % per_part);
    const bool follows = !runs.empty() && runs.back().from + runs.back().count == from &&
                         runs.back().to + runs.back().count == to;
    if (!follows) runs.push_back({from, to, 0});
    ++runs.back().count;
  }
  return by_part;
}

std::vector<int> all_channels(int count) {
  std::vector<int> channels(count);
  std::iota(channels.begin(), channels.end(), 0);
  return channels;
}

std::vector<int> channels_at(std::span<const int> channels, std::span<const int> indices) {
  std::vector<int> result(indices.size());
  std::ranges::transform(indices, result.begin(), [&](int index) { return channels[index]; });
  return result;
}

}  // namespace tilewise
