#pragma once

#include "commands/service_options.hpp"

namespace tilewise::serve {

/// One workload's fastest trial, from the applications' benchmark. Figures are for one query.
struct Measurement {
  enum class Of { cpu, gpu };

  /// Chooses among the trials that were within the options' latency.
  static Measurement read(const std::filesystem::path& path, const CapacityOptions& options, Of of);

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

}  // namespace tilewise::serve
