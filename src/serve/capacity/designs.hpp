#pragma once

#include <array>
#include <optional>

#include "serve/capacity/measurement.hpp"
#include "serve/capacity/prices.hpp"

// The three ways to provide networks that DjiNN compares (Hauswald et al., 2015).

namespace tilewise::serve {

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
  Quantity watts;                                 ///< With the facility's own.
  std::array<Quantity, kCostNames.size()> costs;  ///< Over the fleet's years.
  Quantity total;
};

/// For this many queries a second.
std::array<Design, 3> designs_for(double queries, const Demand& demand, const Prices& prices);

}  // namespace tilewise::serve
