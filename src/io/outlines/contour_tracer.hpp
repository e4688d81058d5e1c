#pragma once

#include <functional>

#include "pipeline/scratch_vector.hpp"

namespace tilewise {

/// Finds the outlines of a plane's regions in one pass over its rows, within a fixed budget.
///
/// A region is a 4-connected component of one nonzero label. Its outline is a polygon of pixel
/// corners: an outer ring, and one ring for each hole. No ring crosses or touches itself.
class ContourTracer {
 public:
  /// Pixel (y, x) lies between the corners (y, x) and (y + 1, x + 1).
  struct Visitor {
    std::function<void(Index regions)> begin;
    std::function<void(std::int32_t label)> begin_region;
    /// The ring has the region on its right, as displayed. The outer ring is the first.
    std::function<void(Index y, Index x, bool begins_ring)> corner;
    std::function<void()> end_region;
  };

  /// Claims its memory from the job's budget.
  ContourTracer(Job& job, Index width);

  /// Adds pixels of a label other than 0. Runs must come in raster order.
  void add_run(Index y, Interval columns, std::int32_t label);
  /// Ends the plane, and makes ready for another. If `backwards`, rings have the region on their
  /// left.
  void finish(const Visitor& visit, bool backwards = false);

 private:
  static constexpr Index kNone = -1;
  static constexpr Index kCancelCheckInterval = 4096;  // In corners.

  struct Corner {
    Index y;
    Index x;
    Index region;
    Index next;  // The next corner of its ring.
  };
  struct Region {
    Index parent;  // Its parent in a union-find forest.
    std::int32_t label;
    Index outer = kNone;  // A corner of its outer ring.
    Index last_hole = kNone;
  };
  struct Hole {
    Index corner;
    Index previous;
  };
  // Pixels of one label in a row.
  struct Run {
    Index begin;
    std::int32_t label;
    Index region = kNone;
    Index left = kNone;  // The top corners of its left and right edges.
    Index right = kNone;
  };

  void end_row();
  void join_rows();
  void visit_junction(Index x, Run& a, Run& b, Run& c, Run& d);
  Index add_corner(Index x, const Run& run, Index next = kNone);
  Index root_of(Index region);
  void separate_touching_rings();
  /// Returns the number of regions.
  Index gather_rings();
  void reverse_ring(Index start);
  void visit_ring(Index start, const Visitor& visit);

  Job& job_;
  Index width_;
  Index y_ = 0;
  // Each row has a run of label 0 before it, and a finished one has another after it.
  std::vector<Run> above_;
  std::vector<Run> below_;
  Index end_ = -1;  // Where the last run of `below_` ends.
  // The corners where the unfinished horizontal edges between the two rows began: the top edge of
  // the lower row, and the bottom edge of the upper.
  Index top_ = kNone;
  Index bottom_ = kNone;
  ScratchVector<Corner> corners_;
  ScratchVector<Region> regions_;
  ScratchVector<Hole> holes_;
};

}  // namespace tilewise
