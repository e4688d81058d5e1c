#include "runtime/group_sweep.hpp"

#include <cstring>

#include "base/error.hpp"

namespace tilewise {
namespace {

// Makes a private ring begin at `rows`, and returns the part of those that it lacks. The rows that
// it has already are moved to its front.
Interval advance(View& ring, Interval rows) {
  const Interval held = ring.box[kY];
  const Interval kept = held.contains(rows.begin) ? intersect(held, rows) : Interval{};
  for (Index z = ring.box[kZ].begin; z < ring.box[kZ].end && !kept.empty(); ++z)
    std::memmove(ring.row(z, held.begin), ring.row(z, kept.begin), kept.size() * ring.stride[kY]);
  ring.box[kY] = rows;
  return {rows.begin + kept.size(), rows.end};
}

}  // namespace

void sweep_tile(const Graph& graph, const Group& group, const Box& tile,
                std::span<const View> inputs, const View& output, std::byte* memory,
                const RunLayer& run) {
  const std::vector<Interval> planes = group.bounds(graph, kZ, tile[kZ]);
  const std::vector<Interval> columns = group.bounds(graph, kX, tile[kX]);
  std::vector<std::vector<Interval>> steps;
  for (Index y = tile[kY].begin; y < tile[kY].end; y += group.rows)
    steps.push_back(group.bounds(graph, kY, intersect({y, y + group.rows}, tile[kY])));

  std::vector<View> rings(inputs.begin(), inputs.end());
  Index used = 0;
  for (size_t t = rings.size(); t + 1 < group.tasks.size(); ++t) {
    Index rows = 0;
    for (const std::vector<Interval>& step : steps) rows = std::max(rows, step[t].size());
    View& ring = rings.emplace_back(
        graph.nodes[group.tasks[t].node].view(memory + used, {{planes[t], {0, rows}, columns[t]}}));
    used += round_up(ring.box.volume() * ring.pixel_bytes(), Group::kAlignment);
    ring.box[kY] = {};
  }
  ensure(used <= group.private_bytes, "a tile fits its private memory");

  std::vector<View> sources;
  for (const std::vector<Interval>& step : steps) {
    for (size_t t = group.inputs; t < group.tasks.size(); ++t) {
      const Task& layer = group.tasks[t];
      const bool is_last = t == rings.size();
      const Box box = {{planes[t], is_last ? step[t] : advance(rings[t], step[t]), columns[t]}};
      if (box.empty()) continue;
      sources.assign(layer.sources.size(), {});
      for (size_t i = 0; i < sources.size(); ++i) {
        if (layer.sources[i] != Task::kGlobal)
          sources[i] = rings[layer.sources[i]].crop(required_box(graph, layer, i, box));
      }
      const View& out = is_last ? output : rings[t];
      run(layer, box, sources, layer.is_final() ? out : out.crop(box));
    }
  }
}

}  // namespace tilewise
