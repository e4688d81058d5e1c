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

  Figure client_seconds;  ///< Of one core, as is the next.
  Figure network_seconds;
  Figure gpu_seconds;
  Figure gigabits;
};

struct Design {
  static constexpr std::array kCostNames = {"hardware", "network",  "facility",
                                            "power",    "interest", "maintenance"};

  std::string_view key;
  std::string_view title;
  std::string_view limit;  ///< What the machines that run the networks have least of.
  Figure servers;
  Figure pool_servers;
  Figure gpus;
  Figure watts;                                 ///< With the facility's own.
  std::array<Figure, kCostNames.size()> costs;  ///< Over the fleet's years.
  Figure total;
};

/// For this many queries a second.
std::array<Design, 3> designs_for(double queries, const Demand& demand, const Prices& prices);

}  // namespace tilewise::serve
