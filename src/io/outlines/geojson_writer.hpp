#pragma once

#include "array/array_info.hpp"
#include "io/text/text_writer.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// The coordinates that vector outputs use. Those of a map are in its coordinate system. Others are
/// in the pixels of the source, as QuPath counts them: from the corner of its bounds, where the
/// first pixel lies between 0 and 1.
class VectorCoordinates {
 public:
  /// `info` must outlive it. With `in_pixels`, a map is taken as any other image.
  VectorCoordinates(const ArrayInfo& info, bool in_pixels = false);

  const ArrayInfo& info() const { return info_; }
  bool is_map() const { return is_map_; }
  /// Whether GCPs or RPCs bend straight lines.
  bool has_correction() const { return static_cast<bool>(correction_); }
  /// Transforms positions of the array in place, and rounds them to a small fraction of a pixel.
  void operator()(std::span<Triple> positions) const;

 private:
  const ArrayInfo& info_;
  bool is_map_;
  std::function<Triple(const Triple&)> correction_;  // See `Georeference::correction`.
  double steps_in_unit_;
};

/// Writes a GeoJSON FeatureCollection of polygons, as QuPath and GDAL import it.
class GeoJsonWriter {
 public:
  /// Claims its memory from the job, and goes on from what earlier time points have written.
  GeoJsonWriter(Job& job, VectorCoordinates coordinates, const File& file, Index time);

  /// Returns the source's plane for one of the array's. Fails if that lies across several.
  Index plane_of(Index z) const;
  /// Whether rings that run clockwise as displayed would break RFC 7946's right-hand rule on a map.
  bool wants_rings_reversed() const;
  bool is_curved() const { return info_.position.is_nonlinear() || coordinates_.has_correction(); }

  void begin_feature(Index polygons);
  void begin_polygon();
  void begin_ring();
  /// Takes a position of the array. The ring's first is not given again at its end.
  void add_vertex(const Triple& position);
  void end_ring();
  void end_polygon();
  /// `properties` is the members of a JSON object.
  void end_feature(Index z, std::string_view properties);
  void finish();

 private:
  void open_list();
  void close_list();
  void flush_vertices();

  VectorCoordinates coordinates_;
  const ArrayInfo& info_;
  TextWriter writer_;
  Index time_;
  bool has_features_ = false;
  bool is_multiple_ = false;
  bool needs_comma_ = false;
  std::optional<Triple> first_;  // Of the current ring.
  std::vector<Triple> vertices_;
};

}  // namespace tilewise
