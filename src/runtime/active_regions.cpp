#include "runtime/active_regions.hpp"

#include <cmath>

#include "graph/graph.hpp"

namespace tilewise {
namespace {

// Half of the pass's widest receptive field, in the image's pixels: later layers repeat less.
double border_of(const Graph& graph, const Pass& pass) {
  const Interval all = pass.tasks[pass.leader].domain[kY];
  const Index count = ceil_div(all.size(), pass.alignment[kY]);
  const std::vector<Interval> bounds = pass.strip_bounds(graph, kY, count / 2, count);
  const auto length = [&](size_t t) {
    return static_cast<double>(bounds[t].size()) *
           graph.nodes[pass.tasks[t].rows_of(graph)].stride[kY];
  };
  double widest = 0;
  for (size_t t = 0; t < bounds.size(); ++t) widest = std::max(widest, length(t));
  return (widest - length(pass.leader)) / 2;
}

// The outputs and the reductions, which a mask applies to.
class MaskedNodes {
 public:
  MaskedNodes(const Mask& mask, const Graph& graph, bool with_backward) : graph_(graph) {
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      if (graph.nodes[i].is_backward() && !with_backward) continue;
      if (graph.reduces(i))
        ends_.emplace_back(i, ResampledMask(mask, graph, graph.nodes[i].inputs[0]));
      if (std::ranges::count(graph.outputs, i) > 0 && !graph.nodes[i].global)
        ends_.emplace_back(i, ResampledMask(mask, graph, i));
    }
  }

  // By node: the pixels that an end goes through for a cell.
  std::vector<Interval> own(int axis, Index cell) const {
    std::vector<Interval> spans(graph_.nodes.size());
    for (const auto& [node, over] : ends_) spans[node] = over.pixels_of(axis, {cell, cell + 1});
    return spans;
  }

  // By node: all that is read for those.
  std::vector<Interval> read(int axis, Index cell) const {
    std::vector<Interval> spans = own(axis, cell);
    for (const auto& [number, over] : ends_) {
      const Graph::Node& node = graph_.nodes[number];
      for (size_t k = 0; k < node.inputs.size() && node.global; ++k) {
        if (graph_.nodes[node.inputs[k]].global) continue;
        Interval& span = spans[node.inputs[k]];
        span = hull(span, graph_.required_region(node, k, axis, spans[number])[0]);
      }
    }
    infer_bounds(graph_, axis, spans);
    return spans;
  }

 private:
  const Graph& graph_;
  std::vector<std::pair<int, ResampledMask>> ends_;
};

// For each cell along an axis, those that it draws on.
std::vector<Interval> spreads_along(int axis, const Mask& mask, const Graph& graph) {
  const MaskedNodes ends(mask, graph, false);
  const std::vector<double> offsets = graph.offsets(axis);
  std::vector<Interval> spreads;
  for (Index cell = 0; cell < mask.cells[axis]; ++cell) {
    Interval spread = {cell, cell + 1};
    const std::vector<Interval> read = ends.read(axis, cell);
    for (size_t node = 0; node < read.size(); ++node) {
      if (read[node].empty() || graph.nodes[node].global) continue;
      const auto cell_at = [&](Index pixel) {
        const double at =
            offsets[node] + static_cast<double>(pixel) * graph.nodes[node].stride[axis];
        return std::clamp<Index>(static_cast<Index>(at) / mask.cell, 0, mask.cells[axis] - 1);
      };
      spread = hull(spread, {cell_at(read[node].begin), cell_at(read[node].end) + 1});
    }
    spreads.push_back(spread);
  }
  return spreads;
}

}  // namespace

Mask::Rows required_cells(const Mask& mask, const Graph& graph) {
  const std::vector<Interval> down = spreads_along(kY, mask, graph);
  const std::vector<Interval> across = spreads_along(kX, mask, graph);
  Mask::Rows rows(mask.cells[kY]);
  for (Index y = 0; y < mask.cells[kY]; ++y) {
    for (const Interval& run : mask.rows[y]) {
      const Interval spread = std::accumulate(&across[run.begin], &across[run.end - 1] + 1, run,
                                              [](Interval a, Interval b) { return hull(a, b); });
      for (Index k = down[y].begin; k < down[y].end; ++k) rows[k].push_back(spread);
    }
  }
  for (std::vector<Interval>& runs : rows) {
    std::ranges::sort(runs, {}, &Interval::begin);
    std::vector<Interval> joined;
    for (const Interval& run : runs) {
      if (joined.empty() || joined.back().end < run.begin) joined.push_back(run);
      joined.back() = hull(joined.back(), run);
    }
    runs = std::move(joined);
  }
  return rows;
}

ResampledMask::ResampledMask(const Mask& mask, const Extent& extent, const Triple& offset,
                             const Triple& stride)
    : mask_(mask) {
  for (const int a : {kY, kX}) {
    edges_[a] = {0};
    for (Index cell = 1; cell < mask.cells[a]; ++cell) {
      const double at = (static_cast<double>(cell * mask.cell) - offset[a]) / stride[a];
      edges_[a].push_back(std::clamp<Index>(std::llround(std::ceil(at - 0.5)), 0, extent[a]));
    }
    edges_[a].push_back(extent[a]);
  }
}

ResampledMask::ResampledMask(const Mask& mask, const Graph& graph, int node)
    : ResampledMask(mask, graph.nodes[node].extent, graph.offset(node), graph.nodes[node].stride) {}

Interval ResampledMask::pixels_of(int axis, Interval cells) const {
  const auto edge = [&](Index cell) {
    return edges_[axis][std::clamp<Index>(cell, 0, mask_.cells[axis])];
  };
  return {edge(cells.begin), edge(cells.end)};
}

std::vector<Box> ResampledMask::wanted_in(const Box& box) const {
  std::vector<Box> parts;
  Index y = std::ranges::upper_bound(edges_[kY], box[kY].begin) - edges_[kY].begin() - 1;
  for (y = std::max<Index>(y, 0); y < mask_.cells[kY] && edges_[kY][y] < box[kY].end; ++y) {
    for (const Interval& run : mask_.rows[y]) {
      const Box part = intersect(box, {{box[kZ], pixels_of(kY, {y, y + 1}), pixels_of(kX, run)}});
      if (!part.empty()) parts.push_back(part);
    }
  }
  return parts;
}

bool ResampledMask::is_empty() const {
  for (Index y = 0; y < mask_.cells[kY]; ++y) {
    const auto has_pixels = [&](const Interval& run) { return !pixels_of(kX, run).empty(); };
    if (!pixels_of(kY, {y, y + 1}).empty() && std::ranges::any_of(mask_.rows[y], has_pixels))
      return false;
  }
  return true;
}

void ResampledMask::zero_outside(const View& view) const {
  for (int n = 0; n < view.batch; ++n) {
    for_each_row(view.box, [&](Index, Index y) {
      Box gap = view.box.with(kY, {y, y + 1});
      for (const Box& part : wanted_in(gap)) {
        zero_pixels(view.sample(n).crop(gap.with(kX, {gap[kX].begin, part[kX].begin})));
        gap[kX].begin = part[kX].end;
      }
      zero_pixels(view.sample(n).crop(gap));
    });
  }
}

ActiveRegions::ActiveRegions(const Mask& mask, const Graph& graph, const Pass& pass)
    : mask_(mask), border_(border_of(graph, pass) / static_cast<double>(mask.cell)) {
  for (size_t t = 0; t < pass.tasks.size(); ++t) {
    if (pass.tasks[t].is_final()) finals_.push_back(t);
  }
  const MaskedNodes ends(mask, graph, true);
  for (const int a : {kY, kX}) {
    for (Index cell = 0; cell < mask.cells[a]; ++cell) {
      const std::vector<Interval> own = ends.own(a, cell);
      const std::vector<Interval> read = ends.read(a, cell);
      for (const size_t t : finals_) {
        const Task& task = pass.tasks[t];
        spans_[a].push_back((task.kind == Task::Kind::keep ? read : own)[task.node]);
      }
    }
  }
}

Interval ActiveRegions::span_of(int axis, Interval cells, size_t final) const {
  Interval span;
  for (Index cell = cells.begin; cell < cells.end; ++cell)
    span = hull(span, spans_[axis][cell * finals_.size() + final]);
  return span;
}

Interval ActiveRegions::cells_under(int axis, const std::vector<Box>& strip) const {
  Interval cells;
  for (Index cell = 0; cell < mask_.cells[axis]; ++cell) {
    for (size_t f = 0; f < finals_.size(); ++f) {
      if (!intersect(span_of(axis, {cell, cell + 1}, f), strip[finals_[f]][axis]).empty())
        cells = hull(cells, {cell, cell + 1});
    }
  }
  return cells;
}

// Joins neighbouring bands into the boxes whose area, with their borders, is least.
std::vector<Box> ActiveRegions::gather(const std::vector<Box>& bands) const {
  struct Partition {
    double area = 0;
    size_t first = 0;  // The first band of its last box.
    Box last;
  };
  std::vector<Partition> best = {{}};
  for (size_t end = 1; end <= bands.size(); ++end) {
    Partition candidate = {HUGE_VAL};
    Box box = bands[end - 1];
    for (size_t first = end; first-- > 0;) {
      for (const int a : {kY, kX}) box[a] = hull(box[a], bands[first][a]);
      const double area = best[first].area + (static_cast<double>(box[kY].size()) + border_) *
                                                 (static_cast<double>(box[kX].size()) + border_);
      if (area <= candidate.area) candidate = {area, first, box};
    }
    best.push_back(candidate);
  }
  std::vector<Box> boxes;
  for (size_t end = bands.size(); end > 0; end = best[end].first) boxes.push_back(best[end].last);
  std::ranges::reverse(boxes);
  return boxes;
}

std::vector<std::vector<Box>> ActiveRegions::parts(const std::vector<Box>& strip) const {
  const Interval rows = cells_under(kY, strip);
  const Interval columns = cells_under(kX, strip);
  std::vector<Box> bands;
  for (Index y = rows.begin; y < rows.end; ++y) {
    Box band = {{Interval{0, 1}, {y, y + 1}, {}}};
    for (const Interval& run : mask_.rows[y]) band[kX] = hull(band[kX], intersect(run, columns));
    if (!band.empty()) bands.push_back(band);
  }
  std::vector<std::vector<Box>> parts;
  for (const Box& cells : gather(bands)) {
    std::vector<Box>& part = parts.emplace_back(strip);
    for (size_t f = 0; f < finals_.size(); ++f) {
      Box& box = part[finals_[f]];
      for (const int a : {kY, kX}) box[a] = intersect(box[a], span_of(a, cells[a], f));
    }
  }
  return parts;
}

}  // namespace tilewise
