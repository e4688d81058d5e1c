#pragma once

#include "objects/measure/properties.hpp"
#include "objects/measure/tile_measurer.hpp"
#include "objects/objects.hpp"

namespace tilewise::objects {

struct MeasureRequest {
  ArrayInfo labels;  ///< It has the time axis of the whole series.
  std::vector<std::string> class_names;
  ArrayPtr image;   ///< The image whose channels are measured, on the labels' grid. It may be null.
  double ring = 0;  ///< The width of a ring round each object, in pixels.
  Index time = 0;
};

/// Measures a finder's objects. Threads summarise tiles, and the summaries are sorted by object and
/// merged, through scratch files if they are many.
class Measurer {
 public:
  /// Claims its memory from the job. The finder must outlive it.
  Measurer(Job& job, const ObjectFinder& finder, MeasureRequest request);

  const MeasureRequest& request() const { return request_; }
  const Columns& columns() const { return properties_.columns(); }
  /// Call it once the finder has run. Rows come by rising id.
  void run(const RowVisitor& visit);

 private:
  struct Stored {
    auto operator<=>(const Stored&) const = default;
    Index id;
    Index tile;
    Index offset;
    Index size;
  };

  void summarise(Index tile, TileMeasurer& measurer);
  /// Merges the summaries of the object at the front of the index into `whole`.
  void merge_next(Summary& whole, Summary& part, std::vector<std::byte>& bytes);

  Job& job_;
  const ObjectFinder& finder_;
  MeasureRequest request_;
  std::unique_ptr<Reader> reader_;
  Properties properties_;
  TileMeasurer::Inputs inputs_;
  ScratchBytes store_;
  ExternalSorter<Stored> index_;
};

}  // namespace tilewise::objects
