#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/ops/loss.hpp"

namespace tilewise {

class ProcessGroup;
struct Criterion;

/// Names and values, with the loss first.
using Metrics = std::vector<std::pair<std::string, double>>;

/// The outputs of LossReduce, summed over samples.
class MetricSums {
 public:
  /// Takes each sample's values in turn.
  void add(std::span<const float> metric_sums, int outputs);
  void add(const MetricSums& more);
  /// Collective. Gives each rank the sum of all.
  void all_reduce(ProcessGroup& group, int outputs);

  double operator[](Index i) const { return i < std::ssize(sums_) ? sums_[i] : 0; }
  /// Returns the mean loss, or 0 if every target was ignored.
  double loss() const;
  /// Returns the factor that turns the gradient of the sum into that of the mean.
  double gradient_scale() const;
  Metrics metrics(const Criterion& criterion) const;

 private:
  std::vector<double> sums_;
};

}  // namespace tilewise
