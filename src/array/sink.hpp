#pragma once

#include "array/array.hpp"

namespace tilewise {

/// The destination of an array's pixels. Constructing a sink claims its memory from the Job's
/// Budget, and writes nothing.
class Sink {
 public:
  struct Layout {
    AccessOrder order = AccessOrder::any;  ///< AccessOrder::any or AccessOrder::rows.
    Extent tile{1, 1, 1};                  ///< The size of write that suits it best.
    /// Whether each write must be exactly one tile, clipped to the image.
    bool whole_tiles = false;
    bool can_restore = false;             ///< Whether `restore` may find tiles.
    WorkKind work_kind = WorkKind::copy;  ///< Selects the cost model's rate for writing.
    double encoded_ratio = 1;  ///< The bytes that it encodes for each byte that it is given.
  };

  virtual ~Sink() = default;

  virtual Layout layout() const = 0;
  /// Called after `Budget::resolve`, before the first write.
  virtual void start() {}
  /// Returns the memory that a box's pixels belong in, if they can be put there without a `write`.
  /// It may be on the job's GPU. This works for all boxes or for none, and may be called before
  /// `start`.
  virtual std::optional<View> direct_view(const Box& /*box*/) { return std::nullopt; }
  /// Fills a whole tile with what an interrupted run wrote there, if it did. The caller then passes
  /// the tile to `write` like any other.
  virtual bool restore(const View& /*tile*/) { return false; }
  /// Each pixel is written once. Rows are contiguous.
  virtual void write(const View& pixels) = 0;
  virtual void finish() {}
};

/// The base of sinks that inspect pixels and pass them on to another sink.
class ForwardingSink : public Sink {
 public:
  explicit ForwardingSink(std::unique_ptr<Sink> sink) : sink_(std::move(sink)) {}

  Layout layout() const final { return sink_->layout(); }
  void start() override { sink_->start(); }
  bool restore(const View& tile) final { return sink_->restore(tile); }
  void write(const View& pixels) override { sink_->write(pixels); }
  void finish() override { sink_->finish(); }

 private:
  std::unique_ptr<Sink> sink_;
};

/// Discards all pixels.
class NullSink final : public Sink {
 public:
  explicit NullSink(const Extent& tile) : tile_(tile) {}

  Layout layout() const override { return {.tile = tile_, .encoded_ratio = 0}; }
  void write(const View& /*pixels*/) override {}

 private:
  Extent tile_;
};

/// A tile for sinks that have no shape of their own: square, and small enough for a core's cache.
Extent default_tile(const ArrayInfo& info);

}  // namespace tilewise
