#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/affine.hpp"

namespace tilewise {

/// The space in which a file says that its pixels lie.
struct World {
  enum class Kind {
    stage,    ///< Micrometres, or any unit along an axis whose spacing is unknown.
    patient,  ///< As `stage`, and x, y and z lead to the right, the front and the top.
    map,      ///< The units of a GeoTIFF's coordinate system.
  };
  /// The values of the three tags that name a GeoTIFF's coordinate system.
  struct GeoKeys {
    std::vector<std::uint16_t> directory;
    std::vector<double> numbers;
    std::string words;
  };

  Kind kind = Kind::stage;
  Affine from_pixels;  ///< From the centres of the file's finest pixels.
  int space = 0;       ///< For a patient: NIfTI's code for whose coordinates these are.
  GeoKeys keys;
};

/// The way from an array's pixels back to those of level 0 of its source, and on to the world.
class Placement {
 public:
  /// Moves positions in a way that no affine map does.
  using Bend = std::function<void(std::span<Triple>)>;

  /// The source itself.
  Placement() = default;
  explicit Placement(World world) : world_(std::make_shared<const World>(std::move(world))) {}
  /// A source on a stage, with its first pixel at `origin`.
  static Placement on_stage(const Triple& spacing, const Triple& origin = {});

  /// That of an array from which `back` leads to this one.
  Placement behind(const Affine& back) const;
  Placement behind(Bend back) const;

  bool has_world() const { return world_ != nullptr; }
  const World& world() const;
  /// Bends are left out, as they move no part of the image far.
  Affine to_world() const;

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
