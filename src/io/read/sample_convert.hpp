#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "array/view.hpp"

namespace tilewise {

/// How a file stores a sample: its type, byte order and scaling.
struct StoredType {
  DType stored = DType::u8;
  bool swapped = false;  ///< In the other byte order than this machine's.
  double slope = 1;      ///< Its value is the stored one times this, plus the intercept.
  double intercept = 0;

  /// Parses NumPy's name, such as "<f4". Returns nothing unless it is a pixel type.
  static std::optional<StoredType> from_numpy(std::string_view name);
  std::string numpy_name() const;

  bool operator==(const StoredType&) const = default;
  bool is_scaled() const { return slope != 1 || intercept != 0; }
  Index bytes() const { return size_of(stored); }
  /// The type that it is read as.
  DType dtype() const { return is_scaled() ? DType::f32 : stored; }
  /// Whether its bytes are already those of `dtype`.
  bool is_native() const { return (!swapped || bytes() == 1) && !is_scaled(); }
};

/// Samples that lie a number of bytes apart.
template <class Byte>
struct StridedSamples {
  Byte* first;
  Index stride;
};

/// Converts `count` samples to `type.dtype()`.
void convert_samples(const StoredType& type, StridedSamples<const std::byte> from,
                     StridedSamples<std::byte> to, Index count);

/// Decoded samples with any axis order. Strides are in bytes.
struct StoredPixels {
  const std::byte* first;
  StoredType type;
  Extent stride;
  Index channel_stride;
};

/// Fills the view, which may be a range of channels, as `convert_samples` does.
void convert_stored(const StoredPixels& from, const View& to);

}  // namespace tilewise
