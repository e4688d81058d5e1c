#pragma once

#include "plan/request.hpp"

namespace tilewise {

/// A method's times: the analytical model's, scaled to pass through those that were measured.
class Price {
 public:
  /// `factor` is calibration's, and stands in for measurements.
  Price(const Method& method, int batch, double factor, const Timings::Table& measured);

  const Method& method() const { return method_; }
  bool is_measured() const { return !samples_.empty(); }
  double seconds(const Extent& box) const { return method_.seconds(box, batch_) * ratio(box); }
  /// Over the analytical model.
  double ratio(const Extent& box) const;
  /// No call makes a pixel in less.
  double least_seconds_per_pixel() const;
  MicroBatch call(const Extent& box, int axis) const {
    return {method_.algorithm, box[axis], seconds(box), method_.workspace_bytes(box, batch_)};
  }

 private:
  struct Sample {
    Index tiles;
    Extent box;
    double ratio;
  };

  Method method_;
  int batch_;
  double factor_;
  std::vector<Sample> samples_;  // By their tiles.
};

/// For each node, its methods in the device's order. An input has none.
using Prices = std::vector<std::vector<Price>>;
Prices prices_of(const Graph& graph, const PlanRequest& request, Device& device);

Layer layer_of(const Graph& graph, int node, const PlanRequest& request);

// The names under which `Timings` holds a layer's table, and one call.
std::string timing_key(const Graph& graph, int node, int batch);
std::string timing_name(Algorithm algorithm, const Extent& box);

}  // namespace tilewise
