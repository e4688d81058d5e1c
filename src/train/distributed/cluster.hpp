#pragma once

#include <filesystem>

#include "distributed/process_group.hpp"
#include "tilewise/options.hpp"

namespace tilewise {

/// The speeds of a cluster's machines and interconnect, for predicting the time of training.
struct Cluster {
  /// Returns what `measure` has stored, or else typical figures.
  static Cluster stored();
  static Cluster read(const std::filesystem::path& path);
  /// Collective. The root returns and stores the result. `tilewise tune` must have run on its
  /// machine.
  static Cluster measure(ProcessGroup& group, const Resources& resources);

  /// Returns TOML that `read` takes.
  std::vector<std::string> to_lines() const;

  double seconds_to_send(double bytes) const { return latency + bytes / bandwidth; }
  /// Models an all-reduce as recursive halving and doubling.
  double all_reduce_seconds(double bytes, int among) const;

  double latency = 5e-6;   ///< In seconds.
  double bandwidth = 5e9;  ///< The bytes a second that one rank can send.
  /// One rank's FLOP/s, as the function `device_rate` measures them. Unset: this machine's.
  std::optional<double> device_rate;
  double contention = 1;  ///< How many times longer the slowest rank computes while all are busy.
  int ranks = 1;          ///< The number of ranks that the figures were measured with.
};

}  // namespace tilewise
