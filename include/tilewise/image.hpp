#pragma once

#include <memory>

#include "tilewise/error.hpp"
#include "tilewise/options.hpp"
#include "tilewise/step.hpp"

namespace tilewise {

/// A view of an array in the caller's memory, laid out as a NumPy array is.
struct Pixels {
  void* data = nullptr;               ///< The address of the element whose indices are all 0.
  DType dtype = DType::u8;            ///< The type of each element.
  std::vector<std::int64_t> shape;    ///< The size of each axis, slowest first.
  std::vector<std::int64_t> strides;  ///< The strides in bytes. Empty: C-contiguous.
  /// Where the memory is: "cpu" or "cuda:N". A run first waits for all work on that GPU.
  std::string device = "cpu";
};

/// An image or a volume of any size. It is lazy: only `save` and `read` touch pixels.
///
/// An Image is an immutable handle. Copies are cheap, any number of threads may use it at once, and
/// it stays usable after an Error and in a forked child.
class [[gnu::visibility("default")]] Image {
 public:
  /// One resolution of a pyramid.
  struct Level {
    std::vector<std::int64_t> shape;  ///< The size of each axis at this level.
    double downsample = 1;            ///< How many times coarser than level 0 it is, along x.
  };

  /// Reads the header of a file, of a Zarr folder, or of "file.h5:/dataset". The file must
  /// not change while the image is in use.
  static Image open(const std::filesystem::path& path, const OpenOptions& options = {});
  /// Wraps pixels in memory, which are never copied or changed. The image holds `owner` for as long
  /// as it needs them.
  static Image wrap(const Pixels& pixels, const OpenOptions& options = {},
                    std::shared_ptr<const void> owner = {});

  /// Returns the size of each axis, in the order of `axes`.
  std::vector<std::int64_t> shape() const;
  /// Returns "yx", "yxc", "zyx" or "zyxc". A result without spatial axes has "c". A time series has
  /// a "t" before those, and every operation processes each time point separately.
  std::string axes() const;
  /// Returns the type of the pixels' values.
  DType dtype() const;
  /// Returns the micrometres per pixel along x, y and, for a volume, z. An unknown one is 0, and
  /// the list is empty if all are.
  std::vector<double> mpp() const;
  /// Returns the pyramid's levels, finest first. Any transform but a crop leaves only one.
  std::vector<Level> levels() const;
  /// Returns a name for each channel, or an empty list.
  std::vector<std::string> channel_names() const;
  /// Returns how the file stores the image.
  Storage storage() const;

  /// Returns all metadata, as the JSON that `tilewise info --json` prints.
  std::string info() const;

  /// Returns one time point of a time series, counted from 0.
  Image at_time(std::int64_t time) const;

  /// Returns the image cropped, resized, flipped and rotated as `geometry` says.
  Image transform(const Geometry& geometry) const;
  /// Returns the image after one transform step. Consecutive geometric steps, from this function or
  /// from `transform`, are composed, so that they interpolate the source once.
  Image apply(const Step& step) const;

  /// Returns int32 instance labels for a mask or a network's output. The method is one such as
  /// `{"watershed", {{"min_size", 20}}}`, from the manual's page on objects.
  Image objects(const Step& method) const;
  /// Returns this image with another one for `table` to measure the channels of, in place of the
  /// one that this was computed from. The two are aligned by their world coordinates.
  Image with_intensity(const Image& image) const;
  /// Measures the result of `objects`, or else the image's own labels. `ring` is the width of a
  /// ring round each object to measure too, in pixels or with a unit, as in "3" or "2um".
  Table table(const std::string& ring = "", const Resources& resources = {}) const;

  /// Computes the image and writes it, in the format that the extension names. The output appears
  /// only when it is complete.
  Report save(const std::filesystem::path& path, const SaveOptions& options = {},
              const Resources& resources = {}) const;
  /// Computes the image into `out`, which must have its shape and type, and share no memory with
  /// its sources.
  Report read(const Pixels& out, const Resources& resources = {}) const;

  /// \cond
  // These are for tilewise's own use.
  struct [[gnu::visibility("hidden")]] State;
  explicit Image(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }
  /// \endcond

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewise
