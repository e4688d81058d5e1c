#pragma once

#include "objects/runs.hpp"
#include "pipeline/external_sorter.hpp"
#include "pipeline/scratch_bytes.hpp"
#include "pipeline/scratch_vector.hpp"
#include "threads/object_pool.hpp"

namespace tilewise::objects {

/// The class of an object whose parts have different ones. Such an object is dropped.
inline constexpr std::int32_t kMixedClasses = INT32_MIN;

/// Returns the class of two parts together. A class of 0 agrees with any other.
constexpr std::int32_t joint_class(std::int32_t a, std::int32_t b) {
  return a == 0 ? b : b == 0 || a == b ? a : kMixedClasses;
}

/// The pixels that an object has in one tile, or some of them.
struct Part {
  /// The `id` of a part that is known to be a whole object.
  static constexpr Index kWhole = INT64_MIN;

  /// As it is added: `kWhole`, or a key that the object's other parts may share. Once the map is
  /// finished: the object's number, or 0 if it was dropped.
  Index id = kWhole;
  Packed first = 0;
  std::int32_t pixels = 0;
  std::int32_t label = 0;  ///< The class.
  float score = 0;         ///< From 0 to 1. Once the map is finished, it is the whole object's.
};

/// The objects in one tile.
struct TileParts {
  void clear() {
    runs.clear();
    parts.clear();
  }
  /// Appends a run, in raster order. Parts must be listed in the order of their first runs.
  void add(Packed begin, Index length, Index part) {
    runs.push_back({begin, static_cast<std::uint16_t>(length), static_cast<std::uint16_t>(part)});
    if (parts[part].pixels == 0) parts[part].first = begin;
    parts[part].pixels += static_cast<std::int32_t>(length);
  }

  std::vector<Run> runs;
  std::vector<Part> parts;
};

/// Instance labels of any size, run-length encoded. A method adds each tile's parts, in any order.
/// The map joins them by union-find, drops objects by their size, and numbers the rest from 1 in
/// the raster order of their first pixels. All of its lists spill to scratch files.
class ObjectMap {
 public:
  enum class Joining {
    by_caller,  ///< Keys mean nothing, and the method calls `join`.
    by_key,
    by_kept_key,  ///< As `by_key`, and the key is the object's number.
  };
  struct Rules {
    Joining joining = Joining::by_key;
    Interval pixels = {0, INT64_MAX};  ///< The sizes that are kept.
  };

  ObjectMap(Job& job, const Tiling& tiling, const Rules& rules);

  const Tiling& tiling() const { return tiling_; }
  const Rules& rules() const { return rules_; }
  ObjectPool<TileParts>& buffers() const { return buffers_; }

  void start();
  /// Replaces the key of each part with a number for `join`. Thread-safe, as `join` is.
  void add(Index tile, TileParts& content);
  void join(std::span<const std::array<Index, 2>> pairs);
  void finish();

  // The rest is for after `finish`, and is thread-safe.

  Index count() const { return count_; }
  bool is_empty(const Box& box) const;
  void get(Index tile, TileParts& content) const;
  /// Calls `visit(first, length, id)` for each run of an object in the box.
  template <class Visit>
  void for_each_run(const Box& box, Visit visit) const {
    const auto content = buffers_.acquire();
    tiling_.for_each_in(box, [&](Index tile) {
      get(tile, *content);
      for_each_run_in(content->runs, tiling_[tile].origin(), box,
                      [&](const Run& run, const Point& first, Index length, Index /*skipped*/) {
                        if (const Index id = content->parts[run.item].id) visit(first, length, id);
                      });
    });
  }

 private:
  /// A part that may be joined to others. A root holds its whole object's sums.
  struct Node {
    Index parent;
    Index first;  ///< The raster index of its first pixel.
    Index pixels;
    Index scores;  ///< Their sum over the pixels, in fixed point, which no order of joins changes.
    Index id;
    std::int32_t label;
  };
  struct KeyedNode {
    auto operator<=>(const KeyedNode&) const = default;
    Index key;
    Index node;
  };
  enum class Pass { count, number, store };

  Index raster_index_of(const Part& part, const Point& origin) const;
  Index root_of(Index node);
  void unite(Index a, Index b);
  void join_by_key();
  void number_slab(Interval tiles);
  void visit_tile(Index tile, Pass pass, std::vector<Part>& parts);

  Job& job_;
  Tiling tiling_;
  Rules rules_;
  ScratchBytes store_;
  ScratchLists<Run> runs_;
  ScratchLists<Part> parts_;
  mutable ObjectPool<TileParts> buffers_{[] { return TileParts(); }};
  std::mutex mutex_;
  ScratchVector<Node> nodes_;
  std::optional<ExternalSorter<KeyedNode>> keys_;
  Dense<Index> last_in_row_;  // For each row of a slab of tiles, a count and then a number.
  Index count_ = 0;
};

}  // namespace tilewise::objects
