#include "objects/object_map.hpp"

#include "base/error.hpp"

namespace tilewise::objects {
namespace {

constexpr double kScoreUnit = 0x1p-20;

// A slab is the tiles that share their place along the first axis.
Box rows_of_slab(const Tiling& tiling, Index tile) {
  const int axis = tiling.first_axis();
  return tiling.image().with(axis, tiling[tile][axis]).with(kX, {0, 1});
}

}  // namespace

ObjectMap::ObjectMap(Job& job, const Tiling& tiling, const Rules& rules)
    : job_(job),
      tiling_(tiling),
      rules_(rules),
      store_(job, tiling.image().volume() * Index{sizeof(Run)}),
      runs_(job, store_, tiling.size()),
      parts_(job, store_, tiling.size()),
      nodes_(job) {
  if (rules.joining != Joining::by_caller) keys_.emplace(job, tiling.image().volume());
  job.budget().reserve(job.threads() * tiling.tile_pixels() * Index{sizeof(Run) + sizeof(Part)} +
                       rows_of_slab(tiling, 0).volume() * Index{sizeof(Index)});
}

void ObjectMap::start() {
  runs_.start();
  parts_.start();
}

Index ObjectMap::raster_index_of(const Part& part, const Point& origin) const {
  return Tiling::raster_index(unpack(part.first, origin), tiling_.image().extent());
}

void ObjectMap::add(Index tile, TileParts& content) {
  const Point origin = tiling_[tile].origin();
  {
    const std::lock_guard lock(mutex_);
    for (Part& part : content.parts) {
      if (part.id == Part::kWhole) continue;
      const KeyedNode keyed = {part.id, nodes_.size()};
      part.id =
          nodes_.add({keyed.node, raster_index_of(part, origin), part.pixels,
                      std::llround(part.score / kScoreUnit) * part.pixels, keyed.key, part.label});
      if (keys_) keys_->add({&keyed, 1});
    }
  }
  runs_.put(tile, content.runs);
  parts_.put(tile, content.parts);
}

Index ObjectMap::root_of(Index node) {
  for (Index parent = nodes_[node].parent; parent != node; parent = nodes_[node].parent) {
    const Index grandparent = nodes_[parent].parent;
    node = nodes_[node].parent = grandparent;
  }
  return node;
}

// The root is the part that has the object's first pixel.
void ObjectMap::unite(Index a, Index b) {
  Node root = nodes_[root_of(a)];
  Node other = nodes_[root_of(b)];
  if (root.parent == other.parent) return;
  if (other.first < root.first) std::swap(root, other);
  root.pixels += other.pixels;
  root.scores += other.scores;
  root.label = joint_class(root.label, other.label);
  nodes_[root.parent] = root;
  nodes_[other.parent].parent = root.parent;
}

void ObjectMap::join(std::span<const std::array<Index, 2>> pairs) {
  const std::lock_guard lock(mutex_);
  for (const auto& [a, b] : pairs) unite(a, b);
}

void ObjectMap::join_by_key() {
  ExternalSorter<KeyedNode>& keys = keys_.value();
  keys.sort();
  for (std::optional<KeyedNode> last; keys.front() != nullptr; keys.pop()) {
    if (last && last->key == keys.front()->key) unite(last->node, keys.front()->node);
    last = *keys.front();
  }
  keys_.reset();
}

void ObjectMap::finish() {
  if (keys_) join_by_key();
  const Index per_slab = tiling_.size() / tiling_.counts()[tiling_.first_axis()];
  for (Index first = 0; first < tiling_.size(); first += per_slab) {
    job_.report_progress("numbering objects",
                         static_cast<double>(first) / static_cast<double>(tiling_.size()));
    number_slab({first, first + per_slab});
  }
}

// This is a counting sort by the row of each object's first pixel. Within a row, tiles and their
// parts come from left to right. A part's root lies in its own slab or in an earlier one.
void ObjectMap::number_slab(Interval tiles) {
  const Box rows = rows_of_slab(tiling_, tiles.begin);
  std::vector<Index> first_ids(rows.volume());
  const auto content = buffers_.acquire();
  const auto run = [&](Pass pass, std::vector<Index> counters) {
    last_in_row_ = {counters.data(), rows};
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) visit_tile(tile, pass, content->parts);
    return counters;
  };
  first_ids = run(Pass::count, std::move(first_ids));
  for (Index& first : first_ids) count_ += std::exchange(first, count_);
  if (rules_.joining != Joining::by_kept_key) {
    if (count_ > INT32_MAX)
      throw UsageError(option("objects"), "there are more than the {} that int32 holds", INT32_MAX)
          .with_hint("give a min_size, or take a part with {}", option("crop"));
    run(Pass::number, first_ids);
  }
  run(Pass::store, std::move(first_ids));
}

void ObjectMap::visit_tile(Index tile, Pass pass, std::vector<Part>& parts) {
  job_.check_cancelled();
  parts_.get(tile, parts);
  const Point origin = tiling_[tile].origin();
  const auto is_kept = [&](Index pixels, std::int32_t label) {
    return rules_.pixels.contains(pixels) && label != kMixedClasses;
  };
  const auto next_id = [&](const Part& part) {
    const auto [z, y, x] = unpack(part.first, origin);
    return ++*last_in_row_.at({z, y, 0});
  };
  for (Part& part : parts) {
    if (part.id == Part::kWhole) {
      part.id = is_kept(part.pixels, part.label) ? next_id(part) : 0;
      continue;
    }
    Node& root = nodes_[root_of(part.id)];
    const bool keeps = is_kept(root.pixels, root.label);
    if (keeps && root.parent == part.id) {
      const Index id = next_id(part);
      if (pass == Pass::number) root.id = id;
    }
    part.id = keeps ? root.id : 0;
    part.label = root.label;
    part.score = static_cast<float>(kScoreUnit * static_cast<double>(root.scores) /
                                    static_cast<double>(root.pixels));
  }
  if (pass == Pass::store) parts_.put(tile, parts);
}

bool ObjectMap::is_empty(const Box& box) const {
  Index parts = 0;
  tiling_.for_each_in(box, [&](Index tile) { parts += parts_.size_of(tile); });
  return parts == 0;
}

void ObjectMap::get(Index tile, TileParts& content) const {
  runs_.get(tile, content.runs);
  parts_.get(tile, content.parts);
}

}  // namespace tilewise::objects
