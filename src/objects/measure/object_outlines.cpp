// An outline joins the midpoints of the pixels' edges, as marching squares does, which turns steps
// into diagonals. Its sides then lie at least 0.707 pixels apart, so the Douglas-Peucker algorithm
// with less than half of that as its tolerance cannot make them cross.

#include "objects/measure/object_outlines.hpp"

namespace tilewise::objects {
namespace {

constexpr double kTolerance = 0.35;
constexpr size_t kVerticesAtOnce = 1024;

// Calls `keep` with each vertex between the ends of a path that its simplification needs.
template <class Keep>
void simplify(std::span<const std::array<double, 2>> path, Keep& keep) {
  if (path.size() < 3) return;
  const auto [y0, x0] = path.front();
  const auto [dy, dx] = std::pair(path.back()[0] - y0, path.back()[1] - x0);
  const double length = std::max(dy * dy + dx * dx, 1e-9);
  size_t farthest = 0;
  double most = kTolerance * kTolerance;
  for (size_t i = 1; i + 1 < path.size(); ++i) {
    const auto [y, x] = std::pair(path[i][0] - y0, path[i][1] - x0);
    const double along = std::clamp((y * dy + x * dx) / length, 0.0, 1.0);
    const double square = (y - along * dy) * (y - along * dy) + (x - along * dx) * (x - along * dx);
    if (square > most) std::tie(most, farthest) = std::pair(square, i);
  }
  if (farthest == 0) return;
  simplify(path.first(farthest + 1), keep);
  keep(path[farthest]);
  simplify(path.subspan(farthest), keep);
}

}  // namespace

ObjectOutlines::ObjectOutlines(Job& job, const ObjectMap& map, const ArrayInfo& labels,
                               const Columns& columns, const File& file, Index time)
    : job_(job),
      map_(map),
      labels_(labels),
      properties_(columns),
      runs_(job, labels.box().volume()),
      tracer_(job, labels.extent[kX]),
      writer_(job, {labels}, file, time) {
  writer_.plane_of(0);
}

void ObjectOutlines::start() {
  const Tiling& tiling = map_.tiling();
  job_.parallel_for(tiling.size(), [&](Index tile, int) {
    std::vector<ObjectRun> runs;
    map_.for_each_run(tiling[tile], [&](const Point& first, Index length, Index id) {
      runs.push_back(
          {id, first[kZ] * labels_.extent[kY] + first[kY], first[kX], first[kX] + length});
      if (runs.size() == kVerticesAtOnce) runs_.add(std::exchange(runs, {}));
    });
    runs_.add(runs);
  });
  runs_.sort();
}

void ObjectOutlines::add(const Row& row) {
  const std::string properties = properties_(row);
  while (runs_.front() != nullptr && runs_.front()->id == row.id) {
    z_ = runs_.front()->row / labels_.extent[kY];
    trace_plane(row.id, z_);
    tracer_.finish({.begin = [&](Index regions) { writer_.begin_feature(regions); },
                    .begin_region = [&](std::int32_t) { writer_.begin_polygon(); },
                    .corner =
                        [&](Index y, Index x, bool begins_ring) {
                          add_corner({static_cast<double>(y) - 0.5, static_cast<double>(x) - 0.5},
                                     begins_ring);
                        },
                    .end_region =
                        [&] {
                          close_ring();
                          writer_.end_polygon();
                        }},
                   writer_.wants_rings_reversed());
    writer_.end_feature(z_, properties);
  }
}

void ObjectOutlines::trace_plane(Index id, Index z) {
  const Interval rows = {z * labels_.extent[kY], (z + 1) * labels_.extent[kY]};
  for (const ObjectRun* run = runs_.front();
       run != nullptr && run->id == id && rows.contains(run->row); runs_.pop(), run = runs_.front())
    tracer_.add_run(run->row - rows.begin, {run->begin, run->end}, 1);
}

void ObjectOutlines::add_corner(const Vertex& corner, bool begins_ring) {
  if (begins_ring) {
    close_ring();
    writer_.begin_ring();
    first_corner_ = corner;
  } else {
    add_edge(last_corner_, corner);
  }
  last_corner_ = corner;
}

// A nonlinear map turns a straight edge into a curve, which needs a vertex at each pixel.
void ObjectOutlines::add_edge(const Vertex& from, const Vertex& to) {
  const auto pixels = static_cast<Index>(std::abs(to[0] - from[0]) + std::abs(to[1] - from[1]));
  const Index stride = writer_.is_curved() ? 1 : std::max<Index>(pixels - 1, 1);
  for (Index i = 0; i < pixels; i += stride) {
    const double share = (static_cast<double>(i) + 0.5) / static_cast<double>(pixels);
    const auto half_of = [&](int a) {
      return std::round(2 * std::lerp(from[a], to[a], share)) / 2;
    };
    path_.push_back({half_of(0), half_of(1)});
    if (!first_vertex_) first_vertex_ = path_.back();
    if (path_.size() == (writer_.is_curved() ? 2 : kVerticesAtOnce)) write_simplified();
  }
}

void ObjectOutlines::close_ring() {
  if (!first_corner_) return;
  add_edge(last_corner_, *std::exchange(first_corner_, {}));
  path_.push_back(std::exchange(first_vertex_, {}).value());
  write_simplified();
  path_.clear();
  writer_.end_ring();
}

// Writes all of the path but its last vertex, with which the rest will begin.
void ObjectOutlines::write_simplified() {
  auto keep = [&](const Vertex& vertex) {
    writer_.add_vertex({static_cast<double>(z_), vertex[0], vertex[1]});
  };
  keep(path_.front());
  simplify(path_, keep);
  path_.erase(path_.begin(), path_.end() - 1);
}

}  // namespace tilewise::objects
