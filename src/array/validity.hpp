#pragma once

#include "array/array_info.hpp"

namespace tilewise {

/// Which of an array's values were measured. The others are NaN, have the no-data value, or lie
/// where the alpha is 0.
struct Validity {
  Validity() = default;
  explicit Validity(const ArrayInfo& info)
      : alpha(info.alpha), by_nan(is_float(info.dtype) && info.may_hold_nan) {
    if (info.no_data && !std::isnan(*info.no_data)) no_data = info.no_data;
  }

  /// Whether anything but NaN can make a value invalid.
  bool has_markers() const { return no_data || alpha != Alpha::none; }
  /// Whether every value is sure to be valid.
  bool all_valid() const { return !has_markers() && !by_nan; }

  std::optional<double> no_data;  ///< Never NaN.
  Alpha alpha = Alpha::none;
  bool by_nan = false;
};

/// Applies a Validity to pixels whose values are of type T.
template <class T>
class ValidValues {
 public:
  ValidValues(const Validity& validity, int channels)
      : colours_(channels - (validity.alpha == Alpha::none ? 0 : 1)),
        has_alpha_(validity.alpha != Alpha::none),
        has_no_data_(validity.no_data.has_value()),
        no_data_(saturate<T>(validity.no_data.value_or(NAN))) {}

  /// Returns the number of channels other than alpha.
  int colours() const { return colours_; }

  /// In 8-bit images the no-data value is also an ordinary part of a colour, so it counts only in a
  /// pixel whose channels all have it.
  bool is_valid(const T* pixel, int channel) const {
    if (has_alpha_ && pixel[colours_] == 0) return false;
    if constexpr (!std::is_integral_v<T>) {
      if (std::isnan(static_cast<double>(pixel[channel]))) return false;
    }
    if (!has_no_data_ || channel == colours_ || pixel[channel] != no_data_) return true;
    return sizeof(T) == 1 && std::count(pixel, pixel + colours_, no_data_) < colours_;
  }

  bool all_valid(const T* pixel) const {
    for (int c = 0; c < colours_; ++c) {
      if (!is_valid(pixel, c)) return false;
    }
    return true;
  }

  /// Returns what an invalid value is written as: the no-data value, or else NaN, or 0 for an
  /// integer.
  T marker() const { return no_data_; }

  /// If a valid, computed value equals the no-data value by chance, changes it to the nearest other
  /// value.
  void avoid_no_data(T* pixel, int channel) const {
    if (!has_no_data_ || pixel[channel] != no_data_ || is_valid(pixel, channel)) return;
    if constexpr (std::is_integral_v<T>) {
      pixel[channel] = no_data_ > 0 ? no_data_ - 1 : no_data_ + 1;
    } else {
      constexpr double kEpsilon = sizeof(T) == 2 ? 0x1p-10 : 0x1p-23;
      const auto value = static_cast<double>(no_data_);
      pixel[channel] = static_cast<T>(value == 0 ? kEpsilon : value * (1 - kEpsilon));
    }
  }

 private:
  int colours_;
  bool has_alpha_;
  bool has_no_data_;
  T no_data_;
};

/// A pixel all of whose values are invalid, for an array that can have one.
inline Pixel no_data_pixel(const ArrayInfo& info) {
  const double value = info.alpha != Alpha::none ? 0 : info.no_data.value_or(NAN);
  return make_pixel(info.dtype, info.channels, {&value, 1});
}

/// Whether an array has a no-data value or an alpha channel. Possible NaNs do not count.
inline bool declares_invalid(const ArrayInfo& info) {
  return info.no_data || info.alpha != Alpha::none;
}

/// Sets how `result`, whose values are computed from `source`, marks that array's invalid pixels:
/// by NaN in floats, and in labels by a value that is no class. The type of `result` must be set.
inline void inherit_validity(const ArrayInfo& source, ArrayInfo& result) {
  result.alpha = Alpha::none;
  result.may_hold_nan = !Validity(source).all_valid();
  result.no_data.reset();
  result.background.clear();
  if (!is_float(result.dtype) && result.may_hold_nan) result.no_data = highest_of(result.dtype);
  if (!declares_invalid(source)) return;
  result.no_data = result.no_data.value_or(NAN);
  result.background = {*result.no_data};
}

/// The smallest type for this many classes, and for a no-data value if `source` needs one.
inline DType label_type(Index classes, const ArrayInfo& source) {
  const Index values = classes + (Validity(source).all_valid() ? 0 : 1);
  return values <= highest_of(DType::u8) + 1 ? DType::u8 : DType::u16;
}

}  // namespace tilewise
