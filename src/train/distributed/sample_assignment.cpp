#include "train/distributed/sample_assignment.hpp"

#include <numeric>
#include <queue>

namespace tilewise {

Index SampleAssignment::largest_share(Index samples, int replicas, bool balances) {
  return std::min(ceil_div(samples, replicas) * (balances ? 2 : 1), samples);
}

// Each sample goes to the lane that would finish it first.
Interval SampleAssignment::share_of(Interval indices, int replica) const {
  using Offer = std::pair<double, int>;  // The time, and the lane.
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (int i = 0; i < std::ssize(speeds_); ++i) offers.emplace(0, i);
  std::vector<Index> counts(speeds_.size());
  for (Index left = indices.size(); left > 0; --left) {
    const int taker = offers.top().second;
    offers.pop();
    if (++counts[taker] < micro_batch_size_ || coupled_batch_ == 0)
      offers.emplace(static_cast<double>(counts[taker] + 1) / speeds_[taker], taker);
  }
  const Index first = std::reduce(counts.begin(), counts.begin() + replica, indices.begin);
  return {first, first + counts[replica]};
}

std::vector<SampleAssignment::Share> SampleAssignment::shares_for(Interval step,
                                                                  int replica) const {
  std::vector<Share> shares_for;
  const Index stride = coupled_batch_ > 0 ? coupled_batch_ : step.size();
  for (Index first = step.begin; first < step.end; first += stride) {
    const Interval batch = intersect({first, first + stride}, step);
    const Interval own = share_of(batch, replica);
    for (Index at = own.begin; at < own.end; at += micro_batch_size_)
      shares_for.push_back(
          {intersect({at, at + micro_batch_size_}, own), coupled_batch_ > 0 ? batch.size() : 0});
  }
  return shares_for;
}

}  // namespace tilewise
