#pragma once

#include "io/report/chart.hpp"
#include "plan/explain.hpp"

namespace tilewise {

/// The plan of a `Job` (one run), and what it is predicted to take.
struct Estimate {
  PlanReport plan;
  double seconds = 0;
  /// To decode, to transform, to run layers and to encode, as if those ran serially.
  std::array<double, kStageNames.size()> stage_seconds{};
  Index peak_bytes = 0;
  Index memory = 0;        ///< The memory budget, in bytes.
  Index min_memory = 0;    ///< The smallest budget that the job fits in.
  Index output_bytes = 0;  ///< Before compression.
  int threads = 0;
  std::vector<std::string> warnings;

  double gemm_share() const { return plan.gemm_seconds / (seconds + plan.overlap_seconds); }
};

/// Returns the JSON object of `tilewise plan --json`.
std::string json_of(const Estimate& estimate);

/// Predicted time against a resource, on logarithmic axes.
struct Plot {
  struct Point {
    double amount = 0;
    double seconds = 0;
    bool is_extrapolated = false;  ///< The line to it is dashed.
  };

  static std::string seconds_text(double seconds);

  void draw(ChartFile& file) const;

  std::string title;
  std::string resource;
  std::function<std::string(double)> amount_text;
  std::vector<Point> points;  ///< In ascending order of amount.
  Point marked;
};

}  // namespace tilewise
