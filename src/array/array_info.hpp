#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "array/spatial_transform.hpp"
#include "array/view.hpp"

namespace tilewise {

/// Limits on what an array may declare. They keep byte counts within 64 bits.
inline constexpr Index kMaxDimension = Index{1} << 40;
inline constexpr Index kMaxChannels = 65535;
inline constexpr double kMaxBytes = 0x1p56;

/// What the last channel is, if it holds no measurement. A pixel is invalid where that channel is
/// 0.
enum class Alpha {
  none,
  straight,
  premultiplied,  ///< The other channels are already multiplied by it.
  /// GDAL's mask band: 0 or `opaque_of` its type. Users do not see it as a channel.
  mask,
};

constexpr double opaque_of(DType dtype) {
  return is_float(dtype) ? 1 : std::min(highest_of(dtype), kHighest<std::uint16_t>);
}

using Rgb = std::array<std::uint8_t, 3>;
inline constexpr std::array<Rgb, 3> kRedGreenBlue = {{{255, 0, 0}, {0, 255, 0}, {0, 0, 255}}};

/// The metadata of one channel, which GDAL calls a band.
struct Band {
  bool operator==(const Band&) const = default;
  bool is_scaled() const { return scale != 1 || offset != 0; }

  std::string name;
  std::optional<Rgb> colour;  ///< The colour in which viewers show the channel.
  double scale = 1;           ///< The measured quantity is a value times this, plus the offset.
  double offset = 0;
  std::string unit;  ///< The unit of the measured quantity.
};

/// The time axis of the image that an array is one time point of.
struct TimeAxis {
  Index count = 1;
  Index first = 0;  ///< The index of its first time point in the source.
  double step = 0;  ///< The time step, or 0 if unknown. It and `start` are in the axis's unit.
  double start = 0;
  double seconds = 0;  ///< The length of the axis's unit, or 0 if unknown.
};

/// Where the axes' names come from.
enum class AxesFrom {
  names,      ///< The file or the user has named them.
  shape,      ///< The axes are the usual ones for this shape.
  ambiguous,  ///< The shape suits others as well, so no transform or writer may rely on them.
};

/// An array's metadata. Readers fill it in, each transform step and network derives that of its
/// result, and writers store it.
struct ArrayInfo {
  int rank = 2;  ///< The number of spatial axes: 2, 3, or 0 for a result such as class scores.
  Extent extent{1, 1, 1};
  int channels = 1;
  bool channel_axis = false;  ///< Whether the shape has a channel axis, as it must for several.
  DType dtype = DType::u8;
  AxesFrom axes_from = AxesFrom::names;
  TimeAxis time;
  SpatialTransform position;

  std::vector<Band> bands;  ///< One for each channel, or none.
  /// Whether the format requires readers to apply `Band::scale`, as NIfTI does, and not only to
  /// report it.
  bool is_read_scaled = false;
  std::shared_ptr<const std::vector<std::byte>> icc_profile;
  std::vector<double> background;  ///< The fill value outside the image, as for `make_pixel`.

  bool labels = false;  ///< Pixels are class indices, and must never be interpolated.
  std::vector<std::string> class_names;  ///< Indexed by label, as are the colours.
  std::vector<Rgb> class_colours;

  // These mark the pixels where nothing was measured. `Validity` applies them.
  Alpha alpha = Alpha::none;
  /// Whether the Alpha::mask is an alpha channel that the user deselected. No output has a channel
  /// for it.
  bool is_mask_hidden = false;
  std::optional<double> no_data;
  bool may_hold_nan = true;  ///< False for floats that were computed from valid pixels alone.

  /// Whether each pixel costs a forward pass of a network. Even a small array is then stored in
  /// several chunks, so that an interrupted run can resume.
  bool is_costly = false;
  std::vector<std::filesystem::path> sources;  ///< Its input files, which no output may overwrite.

  Box box() const { return Box::of(extent); }
  Index pixel_bytes() const { return channels * size_of(dtype); }
  double values_in(const Box& part) const { return static_cast<double>(part.volume()) * channels; }
  double bytes_in(const Box& part) const {
    return values_in(part) * static_cast<double>(size_of(dtype));
  }

  /// Returns the number of channels other than alpha.
  int colour_channels() const { return channels - (alpha == Alpha::none ? 0 : 1); }
  /// Returns the number of channels that users see, which leaves out a GDAL mask.
  int visible_channels() const { return channels - (alpha == Alpha::mask ? 1 : 0); }

  /// Returns the outermost spatial axis, along which the array is streamed.
  int first_axis() const { return rank == 3 ? kZ : kY; }

  // The shape and the axes leave out time.
  std::vector<Index> shape() const;
  std::string axes() const;

  /// Micrometres per pixel, 0 where unknown.
  Triple spacing() const;

  /// Returns a default Band if the channels have none.
  const Band& band(int channel) const;
  /// Returns a Band that may be changed. All channels then have one.
  Band& edit_band(int channel);

  /// Returns one name for each channel, or none.
  std::vector<std::string> channel_names() const;
  /// Does nothing unless there is one name for each visible channel.
  void name_channels(const std::vector<std::string>& names);

  /// Returns a view of contiguous pixels of this array's type.
  View view(void* data, const Box& part) const { return View::dense(data, dtype, channels, part); }
};

/// Fails, naming `subject`, if the array is empty or past the limits.
void check_limits(const ArrayInfo& info, std::string_view subject);

/// Fails, naming --axes and the choices, if the axes are ambiguous.
void check_axes(const ArrayInfo& info);

}  // namespace tilewise
