#pragma once

#include "array/array_info.hpp"
#include "io/formats/zarr/node.hpp"

namespace tilewise::zarr {

/// An entry of OME's `multiscales`, of any version: an image's axes, its levels, and where they
/// lie. A level's transformations map its indices to OME's intrinsic coordinate system, and those
/// that the levels share map that to the world.
class Multiscale {
 public:
  /// It is empty if the node is no such image. The node must outlive it.
  explicit Multiscale(const Node& image);

  const Json& json() const { return json_; }
  std::span<const Json> datasets() const { return elements(member(json_, "datasets")); }
  /// Before 0.6 there is one coordinate system, and it has no name.
  std::string intrinsic_name() const;
  /// Returns the axes of the intrinsic system, which are the arrays'.
  const Json& axes() const { return axes_of(intrinsic_name()); }

  // `letters` are those of the arrays' axes. These throw Unreadable, naming the transformation, for
  // one that is not an invertible affine map of space.

  /// Returns the map from a level's pixels to the intrinsic system.
  Affine level_map(size_t level, std::string_view letters) const;
  /// Returns the world of level 0.
  World world(std::string_view letters) const;
  /// Returns the time step and the start time, in the intrinsic system or in the world.
  TimeAxis time_axis(std::string_view letters, bool in_world) const;

 private:
  class TransformChain;

  const Json& axes_of(const std::string& system) const;
  TransformChain transform_chain(size_t level, std::string_view letters, bool to_world) const;

  const Node& image_;
  const Json& json_;
};

/// Returns axis letters, such as "czyx", for a list of axes or of their names. Empty if they do not
/// suit the shape.
std::string letters_of(const Json& axes, std::span<const Index> shape);

/// Returns the letters that the file gives to the dimensions of an image's array, or none.
std::string stated_letters(const Node& image, const Node& array, std::span<const Index> shape);

}  // namespace tilewise::zarr
