#pragma once

#include <filesystem>

#include "core/group.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// What predictions know of the machines and their network.
struct Cluster {
  /// What `measure` has stored, or else a usual network of which nothing is measured.
  static Cluster stored();
  static Cluster read(const std::filesystem::path& path);
  /// Collective. The root returns and stores it. That rank's machine must be calibrated.
  static Cluster measure(Group& group, const Resources& resources);

  /// As `read` takes it.
  std::vector<std::string> to_lines() const;

  double seconds_to_send(double bytes) const { return latency + bytes / bandwidth; }
  /// An all-reduce: halves to add up, and doubles to tell all.
  double seconds_to_sum(double bytes, int among) const;

  double latency = 5e-6;   ///< In seconds.
  double bandwidth = 5e9;  ///< Of one rank, in bytes a second.
  /// Of one rank, as `device_rate` counts. Unset: it is like this machine.
  std::optional<double> device_rate;
  double crowding = 1;  ///< How many times longer the slowest rank computes while all are busy.
  int ranks = 1;        ///< The most that the figures are known to hold for.
};

}  // namespace tilewise
