#pragma once

#include <array>
#include <string_view>

#include "cost/timing_cache.hpp"

// The cost model of everything but a network's layers: each kind of work has a rate, in seconds per
// unit on one thread.

namespace tilewise {

/// The phase of a run that time is counted under. `layers` are those of a network.
enum class Stage { decode, transform, layers, encode };
inline constexpr std::array<std::string_view, 4> kStageNames = {"decode", "transform", "layers",
                                                                "encode"};

/// The unit is a byte of pixels, unless it is stated.
enum class WorkKind {
  read,
  inflate,
  unzstd,
  decode_jpeg,
  decode_jpeg2000,
  decode_png,
  copy,
  warp,          ///< The unit is one filter tap of one channel.
  recolour,      ///< The unit is one operation on one channel.
  blur,          ///< The unit is one filter tap of one channel.
  fresh_memory,  ///< The first write to newly mapped pages.
  main_memory,   ///< Memory traffic that misses the caches.
  write,
  sync,  ///< Writing, and waiting for the disk.
  deflate,
  zstd,
  lzw,
  encode_jpeg,
  encode_png,
};
inline constexpr size_t kWorkKindCount = static_cast<size_t>(WorkKind::encode_png) + 1;

/// Seconds on one thread, split as in Amdahl's law.
struct TimeCost {
  double parallel = 0;
  double serial = 0;

  double seconds(double threads) const { return parallel / threads + serial; }
  TimeCost operator*(double factor) const { return {parallel * factor, serial * factor}; }
  TimeCost& operator+=(const TimeCost& more) {
    return *this = {parallel + more.parallel, serial + more.serial};
  }
};

/// Units of work, for each kind.
struct WorkEstimate {
  std::array<TimeCost, kWorkKindCount> units{};

  /// The work is parallel if `shared`, and otherwise serial.
  static WorkEstimate of(WorkKind kind, double amount, bool shared = true);
  WorkEstimate& operator+=(const WorkEstimate& more);
  WorkEstimate operator*(double factor) const;
};

/// The seconds that one unit of each kind of work takes on one thread.
class Rates {
 public:
  /// Has the built-in rates of a typical processor.
  Rates();
  /// Takes rates from the table, by name, and the built-in ones for the rest.
  explicit Rates(const TimingCache::Table& table);
  /// Returns the rates that `tilewise tune` measured on this machine, or else the built-in ones.
  static Rates stored();

  bool calibrated() const { return calibrated_; }
  double operator[](WorkKind kind) const { return seconds_[static_cast<size_t>(kind)]; }
  TimeCost time_cost(const WorkEstimate& work) const;
  TimeCost time_cost(const WorkEstimate& work, Stage stage) const;

  /// Also scales the rates that are derived from this one, as they are not measured themselves.
  void scale(WorkKind kind, double factor);
  TimingCache::Table table() const;
  void store() const;

 private:
  std::array<double, kWorkKindCount> seconds_{};
  bool calibrated_ = false;
};

}  // namespace tilewise
