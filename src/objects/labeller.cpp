#include "objects/labeller.hpp"

#include <numeric>

namespace tilewise::objects {
namespace {

// Calls `visit(i, k)` for each run i of `a` and k of `b` that touch, where k lies in the row that
// is `dz` planes and `dy` rows from that of i. Both lists are sorted.
template <class Runs, class Visit>
void for_each_contact(const Runs& a, const Runs& b, Index dz, Index dy, int connectivity,
                      Visit visit) {
  const Index axes = std::abs(dz) + std::abs(dy);
  if (axes > connectivity) return;
  const Packed slack = axes < connectivity ? 1 : 0;
  const Packed shift = pack({dz, dy, 0});
  for (size_t i = 0, next = 0; i < a.size(); ++i) {
    const Packed begin = a[i].begin + shift - slack;
    const Packed end = a[i].end() + shift + slack;
    while (next < b.size() && b[next].end() <= begin) ++next;
    for (size_t k = next; k < b.size() && b[k].begin < end; ++k) visit(i, k);
  }
}

std::int32_t find_root(std::vector<std::int32_t>& parents, size_t run) {
  auto i = static_cast<std::int32_t>(run);
  while (parents[i] != i) i = parents[i] = parents[parents[i]];
  return i;
}

Box box_of_run(Packed begin, Packed end, const Point& origin) {
  return Box::at(unpack(begin, origin), {1, 1, end - begin});
}

}  // namespace

Labeller::Labeller(Job& job, ObjectMap& map, const Rules& rules)
    : job_(job),
      map_(map),
      rules_(rules),
      store_(job, map.tiling().image().volume()),
      faces_(job, store_, map.tiling().size()) {
  // A quarter of a volume's tile lies on its faces, and far less of an image's.
  const Index on_faces = 3 * Index{sizeof(FaceRun)} / (map.tiling().rank() == 3 ? 4 : 16);
  job.budget().reserve(job.threads() * map.tiling().tile_pixels() *
                       (Index{sizeof(std::int32_t) + sizeof(double)} + on_faces));
}

// Each run's root is the first run of its component.
void Labeller::link_runs(std::span<const Run> runs, std::span<const std::int32_t> classes,
                         std::vector<std::int32_t>& parents) const {
  parents.resize(runs.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto link = [&](size_t i, size_t k) {
    if (!agree(classes[runs[i].item], classes[runs[k].item])) return;
    const auto [first, second] = std::minmax({find_root(parents, i), find_root(parents, k)});
    parents[second] = first;
  };
  for_each_contact(runs, runs, 0, -1, rules_.connectivity, link);
  for (Index dy = -1; dy <= 1 && map_.tiling().rank() == 3; ++dy)
    for_each_contact(runs, runs, -1, dy, rules_.connectivity, link);
}

void Labeller::add(Index tile, std::span<const Run> runs, std::span<const std::int32_t> classes,
                   std::span<const float> scores) {
  const auto scratch = scratch_.acquire();
  const auto content = map_.buffers().acquire();
  auto& [parents, sums, faces, pairs] = *scratch;
  link_runs(runs, classes, parents);
  content->clear();
  sums.clear();
  faces[0].clear();
  const Box box = map_.tiling()[tile];
  const Box inner = map_.tiling().grown(box, -1);
  for (size_t i = 0; i < runs.size(); ++i) {
    const Run& run = runs[i];
    const bool is_first = std::cmp_equal(parents[i], i);
    const Index number = is_first ? std::ssize(content->parts) : content->runs[parents[i]].item;
    if (is_first) content->parts.emplace_back();
    content->add(run.begin, run.length, number);
    Part& part = content->parts[number];
    part.label = joint_class(part.label, classes[run.item]);
    if (!scores.empty()) {
      sums.resize(content->parts.size());
      sums[number] += std::reduce(scores.begin(), scores.begin() + run.length, 0.0);
      scores = scores.subspan(run.length);
    }
    if (inner.contains(box_of_run(run.begin, run.end(), box.origin()))) continue;
    part.id = 0;
    faces[0].push_back({run.begin, run.end() - 1, classes[run.item], number});
  }
  for (size_t i = 0; i < sums.size(); ++i)
    content->parts[i].score = static_cast<float>(sums[i] / content->parts[i].pixels);
  map_.add(tile, *content);
  for (FaceRun& run : faces[0]) run.node = content->parts[run.node].id;
  faces_.put(tile, faces[0]);
}

void Labeller::finish() {
  job_.parallel_for(map_.tiling().size(),
                    [&](Index tile, int) { join_to_earlier(tile, *scratch_.acquire()); });
}

void Labeller::join_to_earlier(Index tile, Scratch& scratch) {
  const Tiling& tiling = map_.tiling();
  faces_.get(tile, scratch.faces[0]);
  if (scratch.faces[0].empty()) return;
  tiling.for_each_in(tiling.grown(tiling[tile], 1), [&](Index other) {
    const auto differs = [&](int a) { return tiling[other][a] != tiling[tile][a]; };
    if (other < tile && std::ranges::count_if(kAxes, differs) <= rules_.connectivity)
      join_tiles(tile, other, scratch);
  });
}

void Labeller::join_tiles(Index tile, Index other, Scratch& scratch) {
  const Tiling& tiling = map_.tiling();
  auto& [all, own, theirs] = scratch.faces;
  const auto drop_far = [&](std::vector<FaceRun>& runs, const Point& origin, const Box& near) {
    std::erase_if(runs, [&](const FaceRun& run) {
      return intersect(box_of_run(run.begin, run.end(), origin), near).empty();
    });
  };
  const Box own_box = tiling[tile];
  const Box their_box = tiling[other];
  faces_.get(other, theirs);
  drop_far(theirs, their_box.origin(), tiling.grown(own_box, 1));
  drop_far(own = all, own_box.origin(), tiling.grown(their_box, 1));
  const Packed shift = pack(their_box.shifted(own_box.origin(), -1).origin());
  for (FaceRun& run : theirs) run = {run.begin + shift, run.last + shift, run.label, run.node};

  scratch.pairs.clear();
  const auto link = [&](size_t i, size_t k) {
    const std::array pair = {own[i].node, theirs[k].node};
    if (agree(own[i].label, theirs[k].label) &&
        (scratch.pairs.empty() || scratch.pairs.back() != pair))
      scratch.pairs.push_back(pair);
  };
  for_each_row(tiling.grown(Box::of({1, 1, 1}), 1), [&](Index dz, Index dy) {
    for_each_contact(own, theirs, dz, dy, rules_.connectivity, link);
  });
  map_.join(scratch.pairs);
}

}  // namespace tilewise::objects
