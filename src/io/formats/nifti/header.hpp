#pragma once

#include <optional>

#include "array/array.hpp"
#include "io/read/sample_convert.hpp"

namespace tilewise::nifti {

/// The NIfTI header fields that we use, under the standard's names. Its axes go x, y, z, time,
/// channels.
struct Header {
  static constexpr Index kMaxBytes = 540;
  /// The code of the comment extension, which holds tilewise's metadata (see record.hpp).
  static constexpr int kComment = 6;

  /// Returns nothing unless the bytes begin with a header.
  static std::optional<Header> parse(std::span<const std::byte> bytes);
  /// Makes the header for an array with planar channels. `vox_offset` is left to the caller.
  static Header of(const ArrayInfo& info);
  std::string to_bytes() const;
  Index size() const;

  /// Returns the type of a sample, and the number of interleaved samples in a voxel: 3 for RGB.
  std::optional<std::pair<StoredType, int>> sample_type() const;
  /// Returns its world coordinate system, given the micrometres in its spatial unit.
  World world(double micrometres_in_unit) const;
  TimeAxis time_axis(Index count) const;
  bool holds_labels() const;
  /// CIFTI-2 uses the header for a matrix over the vertices of a brain.
  bool is_cifti() const;
  /// Returns the length of its spatial unit, or 0 if the header states none.
  double micrometres_in_unit() const;

  int version = 1;
  bool swapped = false;
  bool paired = false;  ///< The pixels are in an .img file.
  std::array<double, 8> dim{};
  std::array<double, 8> pixdim{};
  double intent_code = 0;
  double datatype = 0;
  double bitpix = 0;
  double vox_offset = 0;
  std::array<double, 2> scl{};  ///< The slope and the intercept.
  double xyzt_units = 0;
  double toffset = 0;
  double qform_code = 0;
  double sform_code = 0;
  std::array<double, 6> quatern{};  ///< b, c and d, and the offset.
  std::array<double, 12> srow{};
};

}  // namespace tilewise::nifti
