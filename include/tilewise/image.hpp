#pragma once

#include <memory>

#include "tilewise/error.hpp"
#include "tilewise/options.hpp"
#include "tilewise/step.hpp"

namespace tilewise {

/// An array in the caller's memory.
struct Pixels {
  void* data = nullptr;  ///< The element whose indices are all 0.
  DType dtype = DType::u8;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In bytes. Empty: no gaps, and the last axis is fastest.
  /// Or "cuda:N", for memory of that GPU. A run first waits for all of the work there.
  std::string device = "cpu";
};

/// An image or a volume of any size. It is lazy: only `save` and `read` touch pixels.
///
/// An Image is an immutable handle. Copies are cheap, any number of threads may use it at once, and
/// it stays usable after an Error and in a forked child.
class [[gnu::visibility("default")]] Image {
 public:
  struct Level {
    std::vector<std::int64_t> shape;
    double downsample = 1;  ///< Against level 0, along x.
  };

  /// Reads the header of a file, of a Zarr folder, or of "file.h5:/dataset". Leave it as it is
  /// while the image is in use.
  static Image open(const std::filesystem::path& path, const OpenOptions& options = {});
  /// Never copies or changes the pixels. The image holds `owner` for as long as it needs them.
  static Image wrap(const Pixels& pixels, const OpenOptions& options = {},
                    std::shared_ptr<const void> owner = {});

  /// The sides, in the order of `axes`.
  std::vector<std::int64_t> shape() const;
  /// "yx", "yxc", "zyx" or "zyxc". A result without spatial axes has "c". A time series has a "t"
  /// before those, and every operation takes each of its time points alone.
  std::string axes() const;
  DType dtype() const;
  /// Micrometres per pixel along x, y and perhaps z: 0 for an axis that is unknown, and empty if
  /// all are.
  std::vector<double> mpp() const;
  /// Finest first. Of the results of steps, only crops keep more than one.
  std::vector<Level> levels() const;
  /// One for each channel, or none.
  std::vector<std::string> channel_names() const;
  Storage storage() const;

  /// All that is known of its meaning, as the JSON that `tilewise info` prints.
  std::string info() const;

  /// One time point, from 0.
  Image at_time(std::int64_t time) const;

  /// Geometric steps that follow each other, through either of these, sample the source once.
  Image transform(const Geometry& geometry) const;
  Image apply(const Step& step) const;

  /// The extension tells the format. The output appears only when it is complete.
  Report save(const std::filesystem::path& path, const SaveOptions& options = {},
              const Resources& resources = {}) const;
  /// Fills `out`, which has this image's shape and type, and shares no memory with its sources.
  Report read(const Pixels& out, const Resources& resources = {}) const;

  /// For tilewise's own use.
  struct [[gnu::visibility("hidden")]] State;
  explicit Image(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewise
