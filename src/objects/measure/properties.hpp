#pragma once

#include "array/array_info.hpp"
#include "objects/measure/summary.hpp"
#include "objects/rows.hpp"

namespace tilewise::objects {

/// Turns an object's summary into the values of its row, as scikit-image's `regionprops` defines
/// them.
class Properties {
 public:
  /// `labels` must outlive it. `image` is the one whose channels were measured, or null.
  Properties(const ArrayInfo& labels, const ArrayInfo* image, bool has_rings, Index time);

  const Columns& columns() const { return columns_; }
  /// Returns the affine part of the map from pixels to the table's coordinates.
  Affine to_world() const { return from_source_.compose(labels_.position.to_source()); }

  void compute(const Summary& summary, std::vector<double>& values) const;

 private:
  void choose_units();
  void name_columns(const ArrayInfo* image);
  /// Returns a map whose columns are a pixel's sides, in the table's unit of length.
  Affine metric_at(const Triple& centroid) const;
  void add_position(const Summary::Shape& shape, const Triple& centroid,
                    std::vector<double>& values) const;
  void add_shape(const Summary& summary, const Affine& metric, std::vector<double>& values) const;

  const ArrayInfo& labels_;
  bool has_rings_;
  Index time_;
  Affine from_source_;
  std::function<Triple(const Triple&)> correction_;  // See `Georeference::correction`.
  Affine metric_;
  bool is_in_degrees_ = false;
  Columns columns_;
};

}  // namespace tilewise::objects
