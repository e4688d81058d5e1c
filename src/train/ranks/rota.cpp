#include "train/ranks/rota.hpp"

#include <numeric>
#include <queue>

namespace tilewise {

Index Rota::largest_share(Index samples, int lanes, bool balances) {
  return std::min(ceil_div(samples, lanes) * (balances ? 2 : 1), samples);
}

// Each sample goes to the lane that would finish it first.
Interval Rota::share_of(Interval places, int lane) const {
  using Offer = std::pair<double, int>;  // The time, and the lane.
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (int i = 0; i < std::ssize(speeds_); ++i) offers.emplace(0, i);
  std::vector<Index> counts(speeds_.size());
  for (Index left = places.size(); left > 0; --left) {
    const int taker = offers.top().second;
    offers.pop();
    if (++counts[taker] < together_ || coupled_batch_ == 0)
      offers.emplace(static_cast<double>(counts[taker] + 1) / speeds_[taker], taker);
  }
  const Index first = std::reduce(counts.begin(), counts.begin() + lane, places.begin);
  return {first, first + counts[lane]};
}

std::vector<Rota::Turn> Rota::turns(Interval step, int lane) const {
  std::vector<Turn> turns;
  const Index stride = coupled_batch_ > 0 ? coupled_batch_ : step.size();
  for (Index first = step.begin; first < step.end; first += stride) {
    const Interval batch = intersect({first, first + stride}, step);
    const Interval own = share_of(batch, lane);
    for (Index at = own.begin; at < own.end; at += together_)
      turns.push_back(
          {intersect({at, at + together_}, own), coupled_batch_ > 0 ? batch.size() : 0});
  }
  return turns;
}

}  // namespace tilewise
