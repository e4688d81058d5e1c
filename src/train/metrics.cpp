#include "train/metrics.hpp"

#include "distributed/process_group.hpp"
#include "train/examples/targets.hpp"

namespace tilewise {
namespace {

double ratio(double part, double whole) { return whole != 0 ? part / whole : 0; }

}  // namespace

void MetricSums::add(std::span<const float> metric_sums, int outputs) {
  sums_.resize(LossReduce::size_for(outputs));
  for (size_t i = 0; i < metric_sums.size(); ++i) sums_[i % sums_.size()] += metric_sums[i];
}

void MetricSums::add(const MetricSums& more) {
  sums_.resize(std::max(sums_.size(), more.sums_.size()));
  for (size_t i = 0; i < more.sums_.size(); ++i) sums_[i] += more.sums_[i];
}

void MetricSums::all_reduce(ProcessGroup& group, int outputs) {
  sums_.resize(LossReduce::size_for(outputs));
  group.all_reduce(sums_);
}

double MetricSums::loss() const {
  return ratio((*this)[LossReduce::loss_sum], (*this)[LossReduce::loss_weight]);
}

double MetricSums::gradient_scale() const { return ratio(1, (*this)[LossReduce::loss_weight]); }

Metrics MetricSums::metrics(const Criterion& criterion) const {
  const double counted = (*this)[LossReduce::counted];
  if (criterion.loss.kind == Loss::Kind::squared_error)
    return {{"loss", loss()}, {"mae", ratio((*this)[LossReduce::absolute_error], counted)}};
  double mistakes = 0;
  double overlaps = 0;
  double present = 0;
  for (Index c = 0; c < criterion.outputs; ++c) {
    const double hits = (*this)[LossReduce::at(LossReduce::true_positives, c)];
    const double both = (*this)[LossReduce::at(LossReduce::predicted, c)] +
                        (*this)[LossReduce::at(LossReduce::actual, c)];
    mistakes += both - 2 * hits;
    overlaps += ratio(2 * hits, both);
    present += both > 0 ? 1 : 0;
  }
  if (criterion.has_labels())
    mistakes /= 2;  // Each is one class's miss, and another's false alarm.
  return {{"loss", loss()},
          {"accuracy", ratio(counted - mistakes, counted)},
          {criterion.is_dense ? "dice" : "f1", ratio(overlaps, present)}};
}

}  // namespace tilewise
