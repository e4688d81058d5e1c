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
    bool recalls = false;      ///< Whether `recall` may find tiles.
    Rate rate = Rate::copy;    ///< What writing costs.
    double growth = 1;         ///< The bytes that it encodes for each that it is given.
  };

  virtual ~Sink() = default;

  virtual Layout layout() const = 0;
  /// Called once the budget is settled.
  virtual void start() {}
  /// Where the box's pixels belong, if they can be put there directly in place of a `write`.
  /// It may be on the job's GPU. That holds for all boxes or for none, and may be asked before
  /// `start`.
  virtual std::optional<View> place_of(const Box& /*box*/) { return std::nullopt; }
  /// Fills a whole tile with what an interrupted run wrote there, if it did. The caller then passes
  /// the tile to `write` like any other.
  virtual bool recall(const View& /*tile*/) { return false; }
  /// Each pixel is written once. Rows are dense.
  virtual void write(const View& pixels) = 0;
  virtual void finish() {}
};

/// The base of sinks that look at pixels on their way to another.
class Relay : public Sink {
 public:
  explicit Relay(std::unique_ptr<Sink> sink) : sink_(std::move(sink)) {}

  Layout layout() const final { return sink_->layout(); }
  void start() override { sink_->start(); }
  bool recall(const View& tile) final { return sink_->recall(tile); }
  void write(const View& pixels) override { sink_->write(pixels); }
  void finish() override { sink_->finish(); }

 private:
  std::unique_ptr<Sink> sink_;
};

/// Keeps nothing.
class Discard final : public Sink {
 public:
  explicit Discard(const Extent& tile) : tile_(tile) {}

  Layout layout() const override { return {.tile = tile_, .growth = 0}; }
  void write(const View& /*pixels*/) override {}

 private:
  Extent tile_;
};

/// A tile for sinks that have no shape of their own: square, and small enough for a core's cache.
Extent default_tile(const ArrayInfo& info);

}  // namespace tilewise
