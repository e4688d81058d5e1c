#pragma once

#include "plan/schedule.hpp"

namespace tilewise {

/// Computes a box of one layer. `inputs` has a view for each source, which is empty for a global
/// node.
using RunLayer =
    std::function<void(const Task& layer, const Box& box, std::span<View> inputs, const View& out)>;

/// Takes one sample of a tile down through a group's layers, a few rows at a time, on the calling
/// thread. `inputs` cover what the tile needs of the group's inputs, and `output` is the last
/// layer's. The ring buffers between the layers take at most `Group::private_bytes` of `memory`.
void sweep_tile(const Graph& graph, const Group& group, const Box& tile,
                std::span<const View> inputs, const View& output, std::byte* memory,
                const RunLayer& run);

}  // namespace tilewise
