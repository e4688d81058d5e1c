#pragma once

#include <array>
#include <string_view>

#include "core/timings.hpp"

// The time model of all but a network's layers: each kind of work has a rate for one thread.

namespace tilewise {

enum class Stage { decode, transform, layers, encode };
inline constexpr std::array<std::string_view, 4> kStageNames = {"decode", "transform", "layers",
                                                                "encode"};

/// The unit is a byte of pixels, unless it is stated.
enum class Rate {
  read,
  inflate,
  unzstd,
  decode_jpeg,
  decode_jpeg2000,
  decode_png,
  copy,
  warp,      ///< A tap of a channel.
  recolour,  ///< A step on a channel.
  blur,      ///< A tap of a channel.
  fresh_memory,
  main_memory,
  write,
  sync,  ///< Writing, and waiting for the disk.
  deflate,
  zstd,
  lzw,
  encode_jpeg,
  encode_png,
};
inline constexpr size_t kRateCount = static_cast<size_t>(Rate::encode_png) + 1;

/// Seconds of one thread.
struct Toll {
  double shared = 0;  ///< Threads can divide it.
  double alone = 0;

  double seconds(double threads) const { return shared / threads + alone; }
  Toll operator*(double factor) const { return {shared * factor, alone * factor}; }
  Toll& operator+=(const Toll& more) { return *this = {shared + more.shared, alone + more.alone}; }
};

/// Units of work, by rate.
struct Effort {
  std::array<Toll, kRateCount> units{};

  static Effort of(Rate rate, double amount, bool shared = true);
  Effort& operator+=(const Effort& more);
  Effort operator*(double factor) const;
};

class Rates {
 public:
  /// Those of a usual processor.
  Rates();
  /// Those of the table, by name. The rest are the usual ones.
  explicit Rates(const Timings::Table& table);
  /// This machine's, if it has been calibrated.
  static Rates stored();

  bool calibrated() const { return calibrated_; }
  double operator[](Rate rate) const { return seconds_[static_cast<size_t>(rate)]; }
  Toll toll(const Effort& effort) const;
  Toll toll(const Effort& effort, Stage stage) const;

  /// Also moves the rates that follow this one, as they are not measured themselves.
  void scale(Rate rate, double factor);
  Timings::Table table() const;
  void store() const;

 private:
  std::array<double, kRateCount> seconds_{};
  bool calibrated_ = false;
};

}  // namespace tilewise
