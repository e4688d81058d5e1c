#pragma once

#include "commands/command_options.hpp"

namespace tilewise::serve {

/// The results of a load test at one number of clients. Times are in seconds, and leave out the
/// first tenth of the test.
struct LoadTrial {
  struct ModelResult {
    double median = 0;
    double p99 = 0;
    Index request_bytes = 0;
    Index response_bytes = 0;
  };

  int clients = 0;
  double per_second = 0;
  double median = 0;
  double p99 = 0;
  double refusal_p99 = 0;  ///< The p99 latency of the refused requests.
  Index answered = 0;
  Index refused = 0;  ///< The requests that got status 429 or 503.
  Index failed = 0;   ///< The requests that got another error status, or no response.
  Index unsent = 0;   ///< The requests that --rate called for while no client was free.
  std::string first_failure;
  std::vector<ModelResult> models;
};

/// Sends random inputs over HTTP, for each count of clients. A client calls the models in turn.
std::vector<LoadTrial> generate_load(const std::string& url, std::span<const std::string> models,
                                     const CommandSettings& settings);

}  // namespace tilewise::serve
