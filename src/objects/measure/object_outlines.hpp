#pragma once

#include "io/outlines/contour_tracer.hpp"
#include "io/outlines/geojson_writer.hpp"
#include "objects/object_map.hpp"
#include "objects/rows.hpp"

namespace tilewise::objects {

/// Writes each object as a GeoJSON feature, or in a volume as one for each of its planes.
class ObjectOutlines {
 public:
  /// Claims its memory from the job. The arguments must outlive it.
  ObjectOutlines(Job& job, const ObjectMap& map, const ArrayInfo& labels, const Columns& columns,
                 const File& file, Index time);

  /// Call it once the map is finished.
  void start();
  /// Takes the row of each object, by rising id.
  void add(const Row& row);
  void finish() { writer_.finish(); }

 private:
  struct ObjectRun {
    auto operator<=>(const ObjectRun&) const = default;
    Index id;
    Index row;  ///< It counts the rows of all planes.
    Index begin;
    Index end;
  };
  using Vertex = std::array<double, 2>;

  void trace_plane(Index id, Index z);
  void add_corner(const Vertex& corner, bool begins_ring);
  void add_edge(const Vertex& from, const Vertex& to);
  void close_ring();
  void write_simplified();

  Job& job_;
  const ObjectMap& map_;
  const ArrayInfo& labels_;
  DetectionProperties properties_;
  ExternalSorter<ObjectRun> runs_;
  ContourTracer tracer_;
  GeoJsonWriter writer_;
  Index z_ = 0;
  std::optional<Vertex> first_corner_;  // Of the current ring.
  Vertex last_corner_{};
  std::vector<Vertex> path_;  // The part of the current ring that is not written yet.
  std::optional<Vertex> first_vertex_;
};

}  // namespace tilewise::objects
