#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/box.hpp"
#include "core/dtype.hpp"
#include "tilewise/error.hpp"

namespace tilewise {

class Job;

/// A number as a file stores it.
struct StoredType {
  enum class Kind { unsigned_integer, signed_integer, floating };

  Kind kind = Kind::unsigned_integer;
  Index bytes = 1;
  bool swapped = false;  ///< In the other byte order than this machine's.

  bool operator==(const StoredType&) const = default;
  /// The type that it is read as, if any.
  std::optional<DType> dtype() const;
  /// Whether its bytes are already those of `dtype`.
  bool is_native() const;
};

/// Warns if reading this type rounds its values.
void warn_of_rounding(Job& job, const StoredType& type, std::string_view file);

/// The file is sound, but one of its values fits none of our types.
struct ValueTooLarge : Error {
  explicit ValueTooLarge(const std::string& message) : Error(Kind::input, message) {}
};

/// Converts `count` adjacent samples to `type.dtype()`, `to_stride` bytes apart. Fails, naming
/// `file`, on an integer that does not fit.
void convert_samples(const StoredType& type, const std::byte* from, std::byte* to, Index to_stride,
                     Index count, std::string_view file);

}  // namespace tilewise
