#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "array/view.hpp"
#include "base/affine.hpp"
#include "base/dtype.hpp"

// Pointwise colour operations. They work in float32 on the type's own scale, from 0 to white.

namespace tilewise {

/// The value of full intensity.
constexpr double white_of(DType dtype) { return is_float(dtype) ? 1 : highest_of(dtype); }

/// Darker values are raised to this fraction of white before their logarithm is taken.
constexpr double log_floor_of(DType dtype) { return dtype == DType::u8 ? 1.0 / 255 : 1.0 / 65535; }

namespace colour {

/// The weights of red, green and blue in grey (ITU-R BT.601).
inline constexpr Triple kLuma = {0.299, 0.587, 0.114};
/// A slide's pixel is glass (blank background) if its darkest channel is above the first fraction
/// of white, and wholly tissue if it is below the second.
inline constexpr double kGlassAbove = 0.86;
inline constexpr double kTissueBelow = 0.78;
/// A pixel whose brightest channel is below this fraction of white was never scanned.
inline constexpr double kUnscannedBelow = 0.02;

/// Computes (v - zero) * factor + plus, for as many channels as are listed.
struct Rescale {
  std::vector<double> zero;
  std::vector<double> factor;
  double plus = 0;
};

/// Raises the magnitude of v / white to a power.
struct Gamma {
  double exponent;
};

/// An affine map of red, green and blue.
struct Mix {
  Affine map;
};

/// Rotates the hue of HSV. One turn is 360 degrees.
struct Hue {
  double turns;
};

/// Applies an affine map in log space, where stains are additive. It computes
/// after(exp(between(log(before(v / white))))).
struct Restain {
  Affine before;
  Affine between;
  Affine after;
  bool keeps_background = false;  ///< The change fades out from `kTissueBelow` to `kGlassAbove`.
  /// If it is set, the result is between(log(...)), clipped at 0. It replaces `log_floor_of`.
  std::optional<double> unmixing_floor;
};

/// Adds Gaussian noise, which depends only on the seed, the position and the channel.
struct Noise {
  std::uint64_t seed;
  double deviation;
};

/// Selects and orders channels.
struct Select {
  std::vector<int> channels;
};

/// Replaces the channels with the index of the largest.
struct ArgMax {};

/// Gives 1 where a value is above the threshold, and else 0.
struct Threshold {
  double threshold;
};

/// Gives 1 where a value is below, equal to or above `value`, as the flags select, and else 0. Only
/// `cpu::recolour_exactly` takes it.
struct Compare {
  double value;
  bool below;
  bool equal;
  bool above;
};

}  // namespace colour

struct Recolour {
  using Op = std::variant<colour::Rescale, colour::Gamma, colour::Mix, colour::Hue, colour::Restain,
                          colour::Noise, colour::Select, colour::ArgMax, colour::Threshold,
                          colour::Compare>;

  Op op;
  int colours = 1;   ///< The number of leading channels that it changes.
  int channels = 1;  ///< The channels of the result.
  /// The type of the result, which is clipped to the range of an integer type. Values are rounded
  /// only where the type changes, and at the end.
  DType dtype = DType::u8;
};

namespace cpu {

/// Applies one operation between any types, in float64, on the host. It takes Rescale, Select,
/// ArgMax, Threshold and Compare. A Rescale of no channels converts the type, and fails on a value
/// that the new type cannot represent.
void recolour_exactly(const Recolour& operation, const View& source, const View& out);

}  // namespace cpu

/// The bytes that a kernel call allocates for each channel, beyond a few kibibytes.
inline constexpr Index kRecolourBytesPerChannel = 256;

}  // namespace tilewise
