#pragma once

#include "backend/cpu/row_iteration.hpp"
#include "backend/device.hpp"
#include "pipeline/job.hpp"

namespace tilewise::cpu {

/// A reduction's partial results: a double for each channel of its output, for each sample and each
/// slot.
class Partials {
 public:
  /// A slot is an accumulator that one task uses at a time. Slots are taken in turn, so with more
  /// of them than threads, a thread seldom waits for one.
  static int slots_for(int threads) { return 2 * threads - 1; }
  static Index bytes_for(const Layer& layer, int threads) {
    return Index{slots_for(threads)} * layer.batch * layer.channels * kDouble;
  }

  Partials(Job& job, const Layer& layer)
      : slots_(slots_for(job.threads())),
        channels_(layer.channels),
        values_(job.budget().allocate(bytes_for(layer, job.threads()))) {}

  Index slots() const { return slots_; }
  double* of(Index sample, Index slot) const {
    return values_.as<double>() + (sample * slots_ + slot) * channels_;
  }
  std::vector<double> all() const {
    return {values_.as<double>(), values_.as<double>() + values_.size() / kDouble};
  }
  void fill(double value) const {
    std::fill_n(values_.as<double>(), values_.size() / kDouble, value);
  }

  /// Calls `visit(sample, z, y, columns, results)` for each row of a call's first input.
  template <class Visit>
  void add(const KernelCall& call, Visit visit) const {
    for_each_sample_row(call.inputs[0], [&](int n, Index z, Index y) {
      visit(n, z, y, call.inputs[0].box[kX], of(call.first_sample + n, call.slot));
    });
  }

 private:
  static constexpr Index kDouble = sizeof(double);

  Index slots_;
  Index channels_;
  Buffer values_;
};

}  // namespace tilewise::cpu
