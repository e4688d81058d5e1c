// Traces the contours of a label image in one pass, holding two rows as runs. Where runs meet,
// corners are linked into rings, and a union-find structure merges the regions that touch.

#include "io/outlines/contour_tracer.hpp"

namespace tilewise {

ContourTracer::ContourTracer(Job& job, Index width)
    : job_(job),
      width_(width),
      above_{{-1, 0}, {width, 0}},
      below_{{-1, 0}},
      corners_(job),
      regions_(job),
      holes_(job) {
  job.budget().reserve(4 * (width + 2) * Index{sizeof(Run)});
}

void ContourTracer::add_run(Index y, Interval columns, int32_t label) {
  // Of several empty rows, only the first has corners.
  for (int i = 0; i < 2 && y_ < y; ++i) end_row();
  y_ = y;
  if (end_ >= 0 && end_ < columns.begin) below_.push_back({end_, 0});
  if (below_.back().label != label) below_.push_back({columns.begin, label});
  end_ = columns.end;
}

void ContourTracer::end_row() {
  if (end_ >= 0 && end_ < width_) below_.push_back({end_, 0});
  below_.push_back({width_, 0});
  join_rows();
  above_.swap(below_);
  below_ = {{-1, 0}};
  end_ = -1;
  ++y_;
}

void ContourTracer::join_rows() {
  for (auto upper = above_.begin(), lower = below_.begin(); upper->begin < width_;) {
    const Index x = std::min(upper[1].begin, lower[1].begin);
    Run& a = *upper;
    Run& c = *lower;
    if (upper[1].begin == x) ++upper;
    if (lower[1].begin == x) ++lower;
    visit_junction(x, a, *upper, c, *lower);
  }
}

Index ContourTracer::add_corner(Index x, const Run& run, Index next) {
  return corners_.add({y_, x, run.region, next});
}

// The four pixels round a point are a and b above, and c and d below. A label turns a corner there
// if it has one of them apart from its neighbours, or if it has three.
void ContourTracer::visit_junction(Index x, Run& a, Run& b, Run& c, Run& d) {
  const auto same = [](const Run& p, const Run& q) { return p.label != 0 && p.label == q.label; };
  const auto alone = [](const Run& p, const Run& q, const Run& r) {
    return p.label != 0 && p.label != q.label && p.label != r.label;
  };
  if (same(b, d) && d.region == kNone) d.region = b.region;
  if (d.label != 0 && d.region == kNone) d.region = regions_.add({regions_.size(), d.label});
  if (same(b, d) && b.region != d.region) {
    const auto [older, newer] = std::minmax({root_of(b.region), root_of(d.region)});
    regions_[newer].parent = older;
  }

  const auto link = [&](Index from, Index to) { return corners_[from].next = to; };
  const Index top = top_;
  const Index bottom = bottom_;
  // The corners of pixels that touch only at this point follow each other in the list.
  if (alone(a, b, c)) link(a.right, add_corner(x, a, bottom));
  if (alone(d, b, c)) top_ = d.left = add_corner(x, d);
  if (alone(b, a, d)) bottom_ = add_corner(x, b, b.left);
  if (alone(c, a, d)) c.right = link(top, add_corner(x, c));

  if (same(b, d) && !same(a, b) && !same(c, d)) d.left = b.left;
  if (same(a, c) && !same(a, b) && !same(c, d)) c.right = a.right;
  if (same(b, d) && same(c, d) && !same(a, b)) link(top, add_corner(x, d, b.left));
  if (same(a, c) && same(c, d) && !same(a, b)) top_ = link(a.right, add_corner(x, d));
  if (same(b, d) && same(a, b) && !same(c, d)) d.left = add_corner(x, b, bottom);
  if (same(a, c) && same(a, b) && !same(c, d)) bottom_ = c.right = add_corner(x, b);
}

Index ContourTracer::root_of(Index region) {
  for (Index parent = regions_[region].parent; parent != region; parent = regions_[region].parent) {
    const Index grandparent = regions_[parent].parent;
    region = regions_[region].parent = grandparent;
  }
  return region;
}

// Where two pixels of one region touch only diagonally, a ring that turned round each would touch
// itself. Swapping the two corners' successors makes two simple rings instead.
void ContourTracer::separate_touching_rings() {
  for (Index i = 1; i < corners_.size(); ++i) {
    if (i % kCancelCheckInterval == 0) job_.check_cancelled();
    const Corner first = corners_[i - 1];
    const Corner second = corners_[i];
    if (first.x != second.x || first.y != second.y ||
        root_of(first.region) != root_of(second.region))
      continue;
    corners_[i - 1].next = second.next;
    corners_[i].next = first.next;
  }
}

// A region's topmost corner is on its outer ring. A corner's region is cleared once its ring has
// been visited.
Index ContourTracer::gather_rings() {
  Index count = 0;
  for (Index start = 0; start < corners_.size(); ++start) {
    if (start % kCancelCheckInterval == 0) job_.check_cancelled();
    if (corners_[start].region == kNone) continue;
    Region& region = regions_[root_of(corners_[start].region)];
    if (region.outer == kNone) {
      region.outer = start;
      ++count;
    } else {
      region.last_hole = holes_.add({start, region.last_hole});
    }
    for (Index i = start; corners_[i].region != kNone; i = corners_[i].next)
      corners_[i].region = kNone;
  }
  return count;
}

void ContourTracer::reverse_ring(Index start) {
  Index before = start;
  for (Index i = corners_[start].next; i != start;) {
    const Index next = std::exchange(corners_[i].next, before);
    before = std::exchange(i, next);
  }
  corners_[start].next = before;
}

void ContourTracer::visit_ring(Index start, const Visitor& visit) {
  job_.check_cancelled();
  Index i = start;
  for (bool first = true; first || i != start; first = false) {
    const Corner corner = corners_[i];
    visit.corner(corner.y, corner.x, first);
    i = corner.next;
  }
}

void ContourTracer::finish(const Visitor& visit, bool backwards) {
  const auto follow = [&](Index start) {
    if (backwards) reverse_ring(start);
    visit_ring(start, visit);
  };
  end_row();
  end_row();
  separate_touching_rings();
  visit.begin(gather_rings());
  for (Index i = 0; i < regions_.size(); ++i) {
    const Region region = regions_[i];
    if (region.outer == kNone) continue;
    visit.begin_region(region.label);
    follow(region.outer);
    for (Index hole = region.last_hole; hole != kNone; hole = holes_[hole].previous)
      follow(holes_[hole].corner);
    visit.end_region();
  }
  y_ = 0;

  corners_.clear();
  regions_.clear();
  holes_.clear();
}

}  // namespace tilewise
