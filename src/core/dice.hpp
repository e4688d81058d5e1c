#pragma once

#include <cstdint>
#include <string_view>

namespace tilewise {

/// Random numbers without a state. Each is a hash of the keys that lead to it, as in
/// `Dice(seed)[epoch][index]["angle"].uniform()`, so no draw depends on any other having been made.
class Dice {
 public:
  explicit constexpr Dice(std::uint64_t seed) : bits_(mix(seed)) {}

  constexpr Dice operator[](std::int64_t key) const {
    return Dice(bits_ ^ mix(static_cast<std::uint64_t>(key)) * kOdd);
  }
  constexpr Dice operator[](std::string_view name) const {
    Dice dice = *this;
    for (const char letter : name) dice = dice[letter];
    return dice;
  }

  constexpr std::uint64_t bits() const { return bits_; }
  /// From 0 up to, but not including, 1.
  constexpr double uniform() const { return static_cast<double>(bits_ >> 11) * 0x1p-53; }
  constexpr std::int64_t below(std::int64_t count) const {
    return static_cast<std::int64_t>(uniform() * static_cast<double>(count));
  }

 private:
  static constexpr std::uint64_t kOdd = 0x9E37'79B9'7F4A'7C15;

  // SplitMix64 (Steele, Lea and Flood, 2014).
  static constexpr std::uint64_t mix(std::uint64_t x) {
    x += kOdd;
    x = (x ^ (x >> 30)) * 0xBF58'476D'1CE4'E5B9;
    x = (x ^ (x >> 27)) * 0x94D0'49BB'1331'11EB;
    return x ^ (x >> 31);
  }

  std::uint64_t bits_;
};

}  // namespace tilewise
