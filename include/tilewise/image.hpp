#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tilewise/error.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// An image or a volume of any size. It is lazy: only `save` and `read` touch pixels.
///
/// An Image is an immutable handle. Copies are cheap, any number of threads may use it at once, and
/// it stays usable after an Error and in a forked child.
class Image {
 public:
  struct Level {
    std::vector<std::int64_t> shape;
    double downsample = 1;  ///< Against level 0, along x.
  };

  /// Reads the header of a TIFF, SVS, PNG, JPEG or `.npy` file, and keeps the file open.
  static Image open(const std::filesystem::path& path, const OpenOptions& options = {});

  /// The sides, in the order of `axes`.
  std::vector<std::int64_t> shape() const;
  /// "yx", "yxc", "zyx" or "zyxc". A result without spatial axes has "c".
  std::string axes() const;
  DType dtype() const;
  /// Micrometres per pixel along x, y and perhaps z: 0 for an axis that is unknown, and empty if
  /// all are.
  std::vector<double> mpp() const;
  /// Finest first. The result of an operation has one.
  std::vector<Level> levels() const;
  /// "tiff", "svs", "png", "jpeg" or "npy". Empty for the result of an operation.
  std::string format() const;

  Image transform(const Geometry& geometry) const;

  /// Writes `.tif`, `.png` or `.npy`. The file appears only when it is complete.
  Report save(const std::filesystem::path& path, const SaveOptions& options = {},
              const Resources& resources = {}) const;
  /// Fills `pixels`, which must have just the room for them, with the last axis varying fastest.
  Report read(std::span<std::byte> pixels, const Resources& resources = {}) const;

  /// For tilewise's own use.
  struct State;
  explicit Image(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewise
