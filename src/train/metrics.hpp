#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/gradient_ops.hpp"

namespace tilewise {

class Group;
struct Criterion;

/// Names and values, with the loss first.
using Metrics = std::vector<std::pair<std::string, double>>;

/// The sum of samples' tallies.
class Tallies {
 public:
  /// Takes each sample's in turn.
  void add(std::span<const float> tallies, int outputs);
  void add(const Tallies& more);
  /// Collective. Gives each rank the sum of all.
  void sum_over(Group& group, int outputs);

  double operator[](Index i) const { return i < std::ssize(sums_) ? sums_[i] : 0; }
  /// 0 if nothing counted.
  double loss() const;
  /// What makes the gradient of the sum that of the mean.
  double gradient_scale() const;
  Metrics metrics(const Criterion& criterion) const;

 private:
  std::vector<double> sums_;
};

}  // namespace tilewise
