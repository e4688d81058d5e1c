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
// serve networks that DjiNN compares (Hauswald et al., 2015).

namespace tilewise::serve {

/// A number that knows whether anything it came from was assumed.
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
/// A floating-point error does not round up to another machine.
inline Quantity rounded_up(Quantity a) {
  constexpr double kJustBelow = 1 - 1e-12;
  return {std::ceil(a.value * kJustBelow), a.is_assumed};
}

/// A price list. Bandwidths are in gigabits a second, each way.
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
  Quantity other_servers;

  Machine server;
  Quantity cores;
  Machine pool_server;

  Quantity gpu_price;
  Quantity gpu_watts;
  Quantity gpu_bus;
  Quantity gpu_speed_in_cores;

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

/// One workload's fastest trial, from the applications' benchmark. Figures are for one query.
struct Measurement {
  enum class DeviceKind { cpu, gpu };

  /// Chooses among the trials that were within the options' latency.
  static Measurement read(const std::filesystem::path& path, const CapacityOptions& options,
                          DeviceKind device_kind);

  std::string workload;
  double threads = 0;
  double client_seconds = 0;  ///< Seconds of one core, for the application's own work.
  double bytes = 0;           ///< In the busier direction.
  double batch = 0;
  double instances = 0;
  double per_second = 0;
  double p99 = 0;
  bool is_partial = false;  ///< Real queries take more than the benchmark's.
};

/// What one query takes.
struct Demand {
  Demand(const Measurement& cpu, const std::optional<Measurement>& gpu, const Prices& prices);

  Quantity client_seconds;  ///< This and the next are seconds of one core.
  Quantity network_seconds;
  Quantity gpu_seconds;
  Quantity gigabits;
};

struct Design {
  static constexpr std::array kCostNames = {"hardware", "network",  "facility",
                                            "power",    "interest", "maintenance"};

  std::string_view key;
  std::string_view title;
  std::string_view limit;  ///< What the machines that run the networks have least of.
  Quantity servers;
  Quantity pool_servers;
  Quantity gpus;
  Quantity watts;                                 ///< The power, with the data centre's overhead.
  std::array<Quantity, kCostNames.size()> costs;  ///< Over the fleet's years.
  Quantity total;
};

/// For this many queries a second.
std::array<Design, 3> designs_for(double queries, const Demand& demand, const Prices& prices);

}  // namespace tilewise::serve
