#pragma once

#include "core/array.hpp"

namespace tilewise {

/// Where an array's pixels go. Constructing a sink claims its memory, and writes nothing.
class Sink {
 public:
  struct Layout {
    Order order = Order::any;  ///< Order::any or Order::rows.
    Extent tile{1, 1, 1};      ///< The boxes that suit it best.
    bool whole_tiles = false;  ///< Whether each write must be exactly one tile, less any overhang.
  };

  virtual ~Sink() = default;

  virtual Layout layout() const = 0;
  /// Called once the budget is settled.
  virtual void start() {}
  /// Where the box's pixels belong, if they can be put there directly in place of a `write`.
  /// That holds for all boxes or for none, and may be asked before `start`.
  virtual std::optional<View> place_of(const Box& /*box*/) { return std::nullopt; }
  /// Each pixel is written once. Rows are dense.
  virtual void write(const View& pixels) = 0;
  virtual void finish() {}
};

/// A tile for sinks that have no shape of their own: square, and small enough for a core's cache.
Extent default_tile(const ArrayInfo& info);

}  // namespace tilewise
