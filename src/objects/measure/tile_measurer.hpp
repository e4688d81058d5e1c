#pragma once

#include "array/array.hpp"
#include "objects/measure/summary.hpp"
#include "objects/object_map.hpp"

namespace tilewise::objects {

/// Summarises the pixels that each object has in a tile. It holds one thread's buffers.
class TileMeasurer {
 public:
  struct Inputs {
    size_t channels() const { return image != nullptr ? image->colour_channels() : 0; }
    /// Returns the size of `Summary::intensities`.
    size_t intensities() const { return channels() * (ring > 0 ? 2 : 1); }

    const ObjectMap& map;
    Affine to_world;
    double ring = 0;  ///< The width of the ring round each object, in the finest spacing.
    Triple spacing;   ///< As `relative_spacing` gives it.
    const ArrayInfo* image = nullptr;  ///< The image whose channels are measured, if any.
    Reader* reader = nullptr;
  };

  /// The inputs must outlive it.
  explicit TileMeasurer(const Inputs& inputs) : inputs_(inputs) {}
  static Index bytes_for(const Inputs& inputs);

  void measure(Index tile, const std::function<void(Index id, const Summary&)>& take);

 private:
  /// A run of an object, or of its ring.
  struct Span {
    auto operator<=>(const Span&) const = default;
    Index id;
    Packed begin;
    std::uint16_t length;
    std::uint16_t part;
    bool is_ring;
  };

  static Box window_of(const Inputs& inputs, const Box& tile);
  void paint_ids();
  void add_rings();
  void summarise(std::span<const Span> spans);
  void add_moments(std::span<const Span> spans);
  void add_perimeter(const Index* first, Index length);
  void add_intensities(const Point& first, Index length, Intensity* intensities) const;

  const Inputs& inputs_;
  Box box_;
  TileParts content_;
  std::vector<Span> spans_;
  Dense<Index> ids_;  // Of the tile and its halo.
  std::vector<Index> id_memory_;
  std::vector<Index> nearest_;
  std::vector<float> squares_;
  View pixels_;
  std::vector<std::byte> pixel_memory_;
  Summary summary_;
};

}  // namespace tilewise::objects
