#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "array/view.hpp"

namespace tilewise {

/// A number as a file stores it.
struct StoredType {
  enum class Kind { unsigned_integer, signed_integer, floating };

  Kind kind = Kind::unsigned_integer;
  Index bytes = 1;
  bool swapped = false;  ///< In the other byte order than this machine's.
  double slope = 1;      ///< Its value is the stored one times this, plus the intercept.
  double intercept = 0;

  static StoredType of(DType dtype);
  /// Parses NumPy's name, such as "<f4". Returns nothing unless the type has a `dtype`.
  static std::optional<StoredType> from_numpy(std::string_view name);
  std::string numpy_name() const;

  bool operator==(const StoredType&) const = default;
  bool is_scaled() const { return slope != 1 || intercept != 0; }
  /// The type that it is read as, if any.
  std::optional<DType> dtype() const;
  /// Whether its bytes are already those of `dtype`.
  bool is_native() const;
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

/// Decoded samples in any order. Strides are in bytes.
struct StoredPixels {
  const std::byte* first;
  StoredType type;
  Extent stride;
  Index channel_stride;
};

/// Fills the view, which may be a range of channels, as `convert_samples` does.
void convert_stored(const StoredPixels& from, const View& to);

}  // namespace tilewise
