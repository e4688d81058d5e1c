#pragma once

#include <cstdint>
#include <string_view>

namespace tilewise {

/// A counter-based random number generator. Each number is a hash of the keys that lead to it, as
/// in `RandomKey(seed)[epoch][index]["angle"].uniform()`, so no number depends on any other.
class RandomKey {
 public:
  explicit constexpr RandomKey(std::uint64_t seed) : bits_(mix(seed)) {}

  constexpr RandomKey operator[](std::int64_t key) const {
    return RandomKey(bits_ ^ mix(static_cast<std::uint64_t>(key)) * kOdd);
  }
  constexpr RandomKey operator[](std::string_view name) const {
    RandomKey random_key = *this;
    for (const char letter : name) random_key = random_key[letter];
    return random_key;
  }

  constexpr std::uint64_t bits() const { return bits_; }
  /// Returns a uniformly distributed number in [0, 1).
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
