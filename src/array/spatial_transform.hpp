#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/affine.hpp"

namespace tilewise {

/// The georeferencing of a raster beyond its geotransform. Only readers and writers look into it.
struct Georeference;

/// The world coordinate system of a file's pixels.
struct World {
  enum class Kind {
    stage,    ///< A microscope's stage, or the system of an image that states none.
    patient,  ///< RAS: x, y and z lead to the patient's right, anterior and superior.
    map,      ///< A geographic or projected coordinate system.
  };

  /// Returns the same positions in other units. An axis whose unit is unknown, before or after, is
  /// unchanged.
  World in_units(const Triple& wanted) const;

  /// Returns the world for another pixel grid, which `back` maps to the present one.
  World for_pixels(const Affine& back) const;

  Kind kind = Kind::stage;
  Affine from_pixels;    ///< Maps the centres of the file's level-0 pixels to the world.
  Triple micrometres{};  ///< The length of one unit along each axis, or 0 where unknown.

  /// For Kind::patient: NIfTI's sform code. It is 0 if the file states no position.
  int space = 0;
  /// NIfTI's qform and its code, for a file that has both a qform and an sform.
  std::optional<Affine> qform;
  int qform_space = 0;

  /// For Kind::map: its coordinate system, as "EPSG:32633" if it has a code. Empty if it is
  /// unknown.
  std::string crs;
  std::shared_ptr<const Georeference> georeference;

  /// For a slide: the pixel at the corner of its scanned area, from which QuPath counts.
  Triple bounds_corner{};
};

/// Maps an array's pixels back to those of level 0 of its source, and on to the world.
class SpatialTransform {
 public:
  /// Transforms positions in place, in a way that no affine map does.
  using NonlinearMap = std::function<void(std::span<Triple>)>;

  /// The identity, for the source itself.
  SpatialTransform() = default;
  explicit SpatialTransform(World world)
      : world_(std::make_shared<const World>(std::move(world))) {}
  /// Places a source on a microscope's stage, with its first pixel at `origin`. Both arguments are
  /// in micrometres, but along an axis whose spacing is 0, and so unknown, the origin is in pixels.
  static SpatialTransform on_stage(const Triple& spacing, const Triple& origin = {});

  /// Returns the transform of a derived array, whose pixels `back` maps to this array's.
  SpatialTransform compose(const Affine& back) const;
  SpatialTransform compose(NonlinearMap back) const;

  /// Returns a copy whose pixels have this many micrometres. The first pixel stays in place, and an
  /// axis whose value is 0 is unchanged. A georeferenced image keeps its coordinates, and the
  /// length of their unit is set instead.
  SpatialTransform with_spacing(const Triple& spacing) const;
  /// Returns a copy with the same map to the source, whose pixels `map` places in the world.
  SpatialTransform moved_to(const Affine& map) const;
  const World& world() const;
  // These two ignore nonlinear maps, which move no part of the image far.
  Affine to_source() const;
  Affine to_world() const { return world().from_pixels.compose(to_source()); }
  /// Micrometres per pixel, 0 where unknown.
  Triple spacing() const;

  bool is_nonlinear() const { return nonlinear_ != nullptr; }
  /// Whether both have the same nonlinear maps, or none.
  bool bends_like(const SpatialTransform& other) const { return nonlinear_ == other.nonlinear_; }
  /// Transforms positions in place, nonlinear maps included.
  void map_to_source(std::span<Triple> positions) const;

 private:
  struct NonlinearStage;

  Affine first_;
  std::shared_ptr<const NonlinearStage> nonlinear_;  // It applies after `first_`.
  std::shared_ptr<const World> world_;
};

}  // namespace tilewise
