#include "train/metrics.hpp"

#include "core/group.hpp"
#include "train/examples/targets.hpp"

namespace tilewise {
namespace {

double ratio(double part, double whole) { return whole != 0 ? part / whole : 0; }

}  // namespace

void Tallies::add(std::span<const float> tallies, int outputs) {
  sums_.resize(Tally::size_for(outputs));
  for (size_t i = 0; i < tallies.size(); ++i) sums_[i % sums_.size()] += tallies[i];
}

void Tallies::add(const Tallies& more) {
  sums_.resize(std::max(sums_.size(), more.sums_.size()));
  for (size_t i = 0; i < more.sums_.size(); ++i) sums_[i] += more.sums_[i];
}

void Tallies::sum_over(Group& group, int outputs) {
  sums_.resize(Tally::size_for(outputs));
  group.sum(sums_);
}

double Tallies::loss() const {
  return ratio((*this)[Tally::loss_sum], (*this)[Tally::loss_weight]);
}

double Tallies::gradient_scale() const { return ratio(1, (*this)[Tally::loss_weight]); }

Metrics Tallies::metrics(const Criterion& criterion) const {
  const double counted = (*this)[Tally::counted];
  if (criterion.loss.kind == Loss::Kind::squared_error)
    return {{"loss", loss()}, {"mae", ratio((*this)[Tally::absolute_error], counted)}};
  double mistakes = 0;
  double overlaps = 0;
  double present = 0;
  for (Index c = 0; c < criterion.outputs; ++c) {
    const double hits = (*this)[Tally::at(Tally::hits, c)];
    const double both =
        (*this)[Tally::at(Tally::predicted, c)] + (*this)[Tally::at(Tally::actual, c)];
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
