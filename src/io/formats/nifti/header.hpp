#pragma once

#include <optional>

#include "array/array.hpp"
#include "io/read/sample_convert.hpp"

namespace tilewise::nifti {

/// The fields that we use, under the standard's names. Its axes go x, y, z, time, channels.
struct Header {
  static constexpr Index kMaxBytes = 540;
  /// The kind of extension that holds our record.
  static constexpr int kComment = 6;

  /// Returns nothing unless the bytes begin with a header.
  static std::optional<Header> parse(std::span<const std::byte> bytes);
  /// For an array whose channels lie one after another. `vox_offset` is left to the caller.
  static Header of(const ArrayInfo& info);
  std::string to_bytes() const;
  Index size() const;

  /// The type of a sample, and how many of them lie together as a colour.
  std::optional<std::pair<StoredType, int>> sample_type() const;
  /// Where its pixels lie, if its unit has this many micrometres.
  World world(double micrometres_in_unit) const;
  TimeAxis time_axis(Index count) const;
  bool holds_labels() const;
  /// CIFTI-2 uses the header for a matrix over the vertices of a brain.
  bool is_cifti() const;
  /// 0 if the header does not say.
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
