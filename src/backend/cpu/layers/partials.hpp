#pragma once

#include "backend/cpu/partition.hpp"
#include "backend/device.hpp"

namespace tilewise::cpu {

/// A reduction's running results: a double for each channel of its output, for each sample and each
/// slice. A slice takes a fixed share of every box, so no result depends on the timing of threads.
class Partials {
 public:
  static Index bytes_for(const Layer& layer, int threads) {
    return Index{threads} * layer.batch * layer.channels * kDouble;
  }

  Partials(Job& job, const Layer& layer)
      : job_(job),
        channels_(layer.channels),
        values_(job.budget().allocate(bytes_for(layer, job.threads()))) {}

  Index channels() const { return channels_; }
  Index slices() const { return job_.threads(); }
  double* of(Index sample, Index slice) const {
    return values_.as<double>() + (sample * slices() + slice) * channels_;
  }
  std::vector<double> all() const {
    return {values_.as<double>(), values_.as<double>() + values_.size() / kDouble};
  }
  void fill(double value) const {
    std::fill_n(values_.as<double>(), values_.size() / kDouble, value);
  }

  /// Calls `visit(sample, z, y, columns, results)` for all of a view's rows, in parallel.
  template <class Visit>
  void add(const View& view, Visit visit) const {
    const Grid grid = tasks_of(view);
    const Index across = grid.counts()[kX];
    const Index down = grid.size() / across;
    const Index count = view.batch * grid.size();
    const Index used = std::min(slices(), count);
    parallel_for_affine(job_, used, [&](Index slice, int) {
      for (Index i = count * slice / used; i < count * (slice + 1) / used; ++i) {
        const auto sample = static_cast<int>(i / grid.size());
        const Box box = grid[i % down * across + i % grid.size() / down];
        for_each_row(box,
                     [&](Index z, Index y) { visit(sample, z, y, box[kX], of(sample, slice)); });
      }
    });
  }

 private:
  static constexpr Index kDouble = sizeof(double);

  const Job& job_;
  Index channels_;
  Buffer values_;
};

}  // namespace tilewise::cpu
