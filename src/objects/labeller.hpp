#pragma once

#include "objects/object_map.hpp"

namespace tilewise::objects {

/// Connected-component labelling on runs. Each tile is labelled alone, and the runs on its faces
/// are kept to join its parts to those of its neighbours.
class Labeller {
 public:
  struct Rules {
    /// The most axes along which two neighbours differ, as in SciPy: 1 for faces, up to the rank.
    int connectivity = 1;
    bool separates_classes = true;
  };

  /// The map must join `by_caller`.
  Labeller(Job& job, ObjectMap& map, const Rules& rules);

  void start() { faces_.start(); }
  /// `classes` has the class of each `Run::item`. `scores` has a value for each pixel of the
  /// runs, or none. Thread-safe.
  void add(Index tile, std::span<const Run> runs, std::span<const std::int32_t> classes,
           std::span<const float> scores);
  /// Joins the parts across the tiles' faces.
  void finish();

 private:
  /// A run on a face of its tile.
  struct FaceRun {
    Packed end() const { return last + 1; }
    Packed begin;
    Packed last;
    std::int32_t label;
    Index node;
  };
  struct Scratch {
    std::vector<std::int32_t> parents;
    std::vector<double> scores;
    std::array<std::vector<FaceRun>, 3> faces;
    std::vector<std::array<Index, 2>> pairs;
  };

  bool agree(std::int32_t a, std::int32_t b) const { return a == b || !rules_.separates_classes; }
  void link_runs(std::span<const Run> runs, std::span<const std::int32_t> classes,
                 std::vector<std::int32_t>& parents) const;
  void join_to_earlier(Index tile, Scratch& scratch);
  void join_tiles(Index tile, Index other, Scratch& scratch);

  Job& job_;
  ObjectMap& map_;
  Rules rules_;
  ScratchBytes store_;
  ScratchLists<FaceRun> faces_;
  ObjectPool<Scratch> scratch_{[] { return Scratch(); }};
};

}  // namespace tilewise::objects
