#pragma once

#include <array>
#include <deque>
#include <map>
#include <mutex>

#include "serve/net/event_loop.hpp"

namespace tilewise::serve {

/// The statistics of one version of a model. Times are in seconds.
struct Totals {
  struct Sum {
    void add(double more) {
      ++count;
      seconds += more;
    }
    Index count = 0;
    double seconds = 0;
  };
  /// The stages of a batch: concatenating the inputs, running, and splitting the outputs.
  using Stages = std::array<Sum, 3>;
  struct Recent {
    double per_second = 0;
    double median = 0;
    double p99 = 0;
  };
  static constexpr std::array kLatencyBounds = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                                0.1,    0.25,  0.5,    1.0,   2.5,  10.0,  60.0};

  Sum succeeded;
  Sum failed;
  Sum queued;
  Stages stages;                    ///< Each request counts the stages of its batch.
  std::map<Index, Stages> batches;  ///< By batch size.
  Index rows = 0;                   ///< The samples in all batches.
  Index runs = 0;
  Index last_milliseconds = 0;  ///< The Unix time of the last run.
  /// A cumulative histogram of the latencies of successful requests.
  std::array<Index, kLatencyBounds.size()> within{};
  Recent recent;  ///< Over the last ten seconds.
};

/// Thread-safe.
class ModelStatistics {
 public:
  void add_run(Index rows, const std::array<double, 3>& stages);
  void add_success(double latency, double queued, const std::array<double, 3>& stages);
  void add_failure(double latency);
  Totals totals() const;

 private:
  mutable std::mutex mutex_;
  Totals totals_;
  std::deque<std::pair<Clock::time_point, double>>
      latest_;  // The times and latencies of recent requests.
};

}  // namespace tilewise::serve
