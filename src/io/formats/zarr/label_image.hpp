#pragma once

#include <set>

#include "io/formats/zarr/metadata.hpp"
#include "io/formats/zarr/node.hpp"

namespace tilewise::zarr {

/// A result that goes into the `labels` of an OME-Zarr image, its parent, and takes from that its
/// versions, axes, units and levels.
class LabelImage {
 public:
  /// Fails unless the parent is such an image, and the result is a label image that is not rotated,
  /// mirrored or warped against it. Messages call the output `name`.
  LabelImage(const std::filesystem::path& parent, const ArrayInfo& info, std::string name);

  const Node& parent() const { return parent_; }
  const ArrayLayout& layout() const { return layout_; }
  /// Returns its Zarr group's attributes. `values` are the labels that occur in its pixels.
  Json describe(std::set<Index> values) const;

 private:
  void check_result() const;
  void check_axes_against(const ArrayInfo& image) const;
  void choose_levels(const Pyramid& levels);
  Json describe_multiscale() const;

  std::string name_;
  ArrayInfo info_;  // Its position is in the parent's world coordinates.
  Node parent_;
  ArrayLayout layout_;
  Affine to_intrinsic_;  // From its pixels to the parent's intrinsic coordinate system.
  Json multiscale_;
};

}  // namespace tilewise::zarr
