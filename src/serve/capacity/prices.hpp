#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "serve/capacity/figure.hpp"

namespace tilewise::serve {

/// A price list. Bandwidths are in gigabits a second, each way.
struct Prices {
  struct Machine {
    Figure price;
    Figure watts;
    Figure network;
    Figure gpus;
    Figure bus;
  };

  /// Fails unless each key is there, and in its range.
  static Prices read(const std::filesystem::path& path);

  Figure years;
  Figure utilization;
  Figure other_servers;

  Machine server;
  Figure cores;
  Machine pool_server;

  Figure gpu_price;
  Figure gpu_watts;
  Figure gpu_bus;
  Figure gpu_speed_in_cores;

  Figure price_per_gigabit;
  Figure watts_per_gigabit;

  Figure price_per_watt;
  Figure facility_years;
  Figure power_usage_effectiveness;
  Figure price_per_kilowatt_hour;
  Figure interest;
  Figure maintenance;

  std::vector<std::pair<std::string, Figure>> listed;  ///< All of those, by their keys.
};

}  // namespace tilewise::serve
