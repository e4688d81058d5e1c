#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/affine.hpp"

namespace tilewise {

/// All that a map says of its place beyond an affine map. Only readers and writers look into it.
struct Georeference;

/// The space in which a file says that its pixels lie.
struct World {
  enum class Kind {
    stage,    ///< A microscope's, or that of an image which states none.
    patient,  ///< Its x, y and z lead to the right, the front and the top.
    map,      ///< A geographic or projected coordinate system.
  };

  /// The same places in other units. An axis whose unit is unknown, before or after, stays.
  World in_units(const Triple& wanted) const;

  /// The same places, for pixels from which `back` leads to the present ones.
  World for_pixels(const Affine& back) const;

  Kind kind = Kind::stage;
  Affine from_pixels;    ///< From the centres of the file's finest pixels.
  Triple micrometres{};  ///< In one unit along each of its axes. 0 where that is unknown.

  /// For a patient: NIfTI's code for whose coordinates these are. 0 if the file states no position.
  int space = 0;
  /// NIfTI's second map from the same pixels, and its code, for a file that has both.
  std::optional<Affine> qform;
  int qform_space = 0;

  /// For a map: its coordinate system, as "EPSG:32633" if it has a code. Empty if it is unknown.
  std::string crs;
  std::shared_ptr<const Georeference> georeference;

  /// For a slide: the pixel at the corner of its scanned area, from which QuPath counts.
  Triple bounds_corner{};
};

/// The way from an array's pixels back to those of level 0 of its source, and on to the world.
class Placement {
 public:
  /// Moves positions in a way that no affine map does.
  using Bend = std::function<void(std::span<Triple>)>;

  /// The source itself.
  Placement() = default;
  explicit Placement(World world) : world_(std::make_shared<const World>(std::move(world))) {}
  /// A source on a stage, with its first pixel at `origin`. Both are in micrometres, but along an
  /// axis whose spacing is 0, and so unknown, the origin is in pixels.
  static Placement on_stage(const Triple& spacing, const Triple& origin = {});

  /// That of an array from which `back` leads to this one.
  Placement behind(const Affine& back) const;
  Placement behind(Bend back) const;

  /// The same, with pixels of this many micrometres. The first stays in place, and so does an axis
  /// whose value is 0. A map keeps its coordinates, and learns their unit.
  Placement with_spacing(const Triple& spacing) const;
  /// The same way back to the source, but with these pixels at `map` in the world.
  Placement moved_to(const Affine& map) const;
  const World& world() const;
  // These leave bends out, as those move no part of the image far.
  Affine to_source() const;
  Affine to_world() const { return world().from_pixels.after(to_source()); }
  /// Micrometres per pixel, 0 where unknown.
  Triple spacing() const;

  bool is_bent() const { return bent_ != nullptr; }
  /// Takes positions to the source's pixels.
  void trace(std::span<Triple> positions) const;

 private:
  struct Bent;

  Affine first_;
  std::shared_ptr<const Bent> bent_;  // What follows `first_`.
  std::shared_ptr<const World> world_;
};

}  // namespace tilewise
