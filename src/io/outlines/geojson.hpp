#pragma once

#include "array/array.hpp"
#include "platform/file.hpp"

namespace tilewise {

/// Writes polygons as the annotations that QuPath imports. Their corners come in the array's
/// pixels, and go out in those of its source, counted from the corner of its bounds, where the
/// first pixel lies between 0 and 1. Those of a map go out in its coordinate system.
class GeoJsonWriter {
 public:
  static constexpr Index kWorkingBytes = 512 * 1024;

  /// Goes on from what earlier time points have written.
  GeoJsonWriter(const ArrayInfo& info, const File& file, Index time);

  /// The source's plane for one of the array's. Fails if that lies across several.
  Index plane_of(Index z) const;

  /// Whether rings that run clockwise as displayed would break RFC 7946's right-hand rule on a map.
  bool wants_rings_reversed() const;

  void begin_polygon(Index z, Index label, const std::string& name);
  void add_corner(Index y, Index x, bool begins_ring);
  void end_polygon();
  void finish();

 private:
  void draw_to(const Point& corner);
  void close_ring();
  void flush_points();
  Triple coordinates_of(const Triple& in_source) const;
  void put(std::string_view words);

  const ArrayInfo& info_;
  const File& file_;
  Index time_;
  bool is_map_;
  std::function<Triple(const Triple&)> correction_;  // See `Georeference::correction`.
  double steps_in_unit_;                             // Coordinates are rounded to these.
  std::string pending_;
  Index position_;
  bool has_polygons_;
  std::string ending_;  // The text that closes the current polygon.
  Index z_ = 0;
  std::optional<Point> first_;  // The first corner of the current ring.
  Point last_{};
  std::vector<Triple> points_;
  bool ring_is_empty_ = true;
};

}  // namespace tilewise
