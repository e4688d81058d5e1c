#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "commands/service_options.hpp"

// The capacity model. From a price list and measurements, it sizes and costs the three ways to
// serve networks that DjiNN compares (Hauswald et al., 2015): on CPUs only, with GPUs in each
// server, or with a separate pool of GPUs.

namespace tilewise::serve {

/// A number, with a flag for whether it depends on an assumed rather than a measured figure.
struct Quantity {
  double value = 0;
  bool is_assumed = false;
};

inline Quantity operator+(Quantity a, Quantity b) {
  return {a.value + b.value, a.is_assumed || b.is_assumed};
}
inline Quantity operator*(Quantity a, Quantity b) {
  return {a.value * b.value, a.is_assumed || b.is_assumed};
}
inline Quantity operator/(Quantity a, Quantity b) {
  return {a.value / b.value, a.is_assumed || b.is_assumed};
}
inline Quantity greater(Quantity a, Quantity b) {
  return {std::max(a.value, b.value), a.is_assumed || b.is_assumed};
}
/// The ceiling, with a tolerance so that a rounding error does not add a machine.
inline Quantity rounded_up(Quantity a) {
  constexpr double kJustBelow = 1 - 1e-12;
  return {std::ceil(a.value * kJustBelow), a.is_assumed};
}

/// A price list. Bandwidths, `network` and the PCIe `bus`, are in gigabits a second, each way.
struct Prices {
  struct Machine {
    Quantity price;
    Quantity watts;
    Quantity network;
    Quantity gpus;
    Quantity bus;
  };

  /// Fails unless each key is there, and in its range.
  static Prices read(const std::filesystem::path& path);

  Quantity years;
  Quantity utilization;
  Quantity other_servers;  ///< The servers that do unrelated work.

  Machine server;
  Quantity cores;
  /// A server that only hosts GPUs, in the design with a separate pool of them.
  Machine pool_server;

  Quantity gpu_price;
  Quantity gpu_watts;
  Quantity gpu_bus;
  Quantity gpu_speed_in_cores;  ///< A GPU's throughput divided by one CPU core's.

  Quantity price_per_gigabit;
  Quantity watts_per_gigabit;

  Quantity price_per_watt;
  Quantity facility_years;
  Quantity power_usage_effectiveness;
  Quantity price_per_kilowatt_hour;
  Quantity interest;
  Quantity maintenance;

  std::vector<std::pair<std::string, Quantity>> listed;  ///< All of the above, by their keys.
};

/// One workload's fastest trial (one load test) in `tilewise-apps benchmark`, which serves
/// the example applications. Figures are for one query.
struct Measurement {
  enum class DeviceKind { cpu, gpu };

  /// Reads the trial of the highest throughput whose p99 latency is within `options.p99`.
  static Measurement read(const std::filesystem::path& path, const CapacityOptions& options,
                          DeviceKind device_kind);

  std::string workload;
  double threads = 0;
  double client_seconds = 0;  ///< CPU seconds of pre- and postprocessing.
  double bytes = 0;           ///< The larger of the request and the response bytes.
  double batch = 0;
  double instances = 0;
  double per_second = 0;
  double p99 = 0;
  bool is_partial = false;  ///< The benchmark measures only part of a real query's work.
};

/// The resources that one query takes.
struct Demand {
  Demand(const Measurement& cpu, const std::optional<Measurement>& gpu, const Prices& prices);

  Quantity client_seconds;   ///< CPU seconds of pre- and postprocessing.
  Quantity network_seconds;  ///< CPU seconds of inference, where there is no GPU.
  Quantity gpu_seconds;
  Quantity gigabits;
};

/// The size and the cost of one data-centre design.
struct Design {
  static constexpr std::array kCostNames = {"hardware", "network",  "facility",
                                            "power",    "interest", "maintenance"};

  std::string_view key;
  std::string_view title;
  std::string_view limit;  ///< The bottleneck: "cores", "GPUs", "bus" or "network".
  Quantity servers;
  Quantity pool_servers;
  Quantity gpus;
  Quantity watts;                                 ///< The power, with the data centre's overhead.
  std::array<Quantity, kCostNames.size()> costs;  ///< Summed over `Prices::years`.
  Quantity total;
};

/// Sizes and costs the three designs, for this many queries a second.
std::array<Design, 3> designs_for(double queries, const Demand& demand, const Prices& prices);

}  // namespace tilewise::serve
