#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "serve/capacity/quantity.hpp"

namespace tilewise::serve {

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

}  // namespace tilewise::serve
