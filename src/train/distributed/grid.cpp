#include "train/distributed/grid.hpp"

#include <numeric>
#include <queue>

#include "base/parse.hpp"
#include "train/setup.hpp"

namespace tilewise {
namespace {

Index max_replicas(const TrainingSetup& setup) {
  const Index step = std::min(setup.config.samples_per_step(), setup.training->examples().count);
  return setup.sync_batch_size() > 0 ? setup.sync_batch_size() : step;
}

Extent max_blocks(const TrainingSetup& setup) {
  Extent most = {kMaxDimension, kMaxDimension, kMaxDimension};
  for (const BatchProducer::Shape& shape : setup.training->shapes()) {
    for (const int a : kAxes)
      most[a] = std::clamp<Index>(shape.image.extent[a] / Shard::kMinThickness, 1, most[a]);
  }
  return setup.config.cluster.asynchronous ? Extent{1, 1, 1} : most;
}

}  // namespace

RankGrid RankGrid::parse(std::string_view given) {
  std::string list(given);
  std::ranges::replace_if(list, [](char c) { return c == 'x' || c == 'X'; }, ',');
  const std::vector<int> sides = parse_numbers<int>(list);
  if (sides.size() != 4 || std::ranges::min(sides) < 1 ||
      1.0 * sides[0] * sides[1] * sides[2] * sides[3] > kMaxRanks)
    throw UsageError("give the ranks along samples, depth, height and width, such as 2x1x4x1");
  return {sides[0], {sides[1], sides[2], sides[3]}};
}

std::string RankGrid::to_text() const { return text("{}x{}", replicas, join(space, "x")); }

std::vector<RankGrid> grids_for(const TrainingSetup& setup, int ranks) {
  const Extent most = max_blocks(setup);
  const Extent extent = setup.training->shapes().front().image.extent;
  std::vector<RankGrid> grids;
  for (auto replicas = static_cast<int>(std::min<Index>(ranks, max_replicas(setup))); replicas > 0;
       --replicas) {
    if (ranks % replicas != 0) continue;
    for (const Extent& space : grids_over(extent, ranks / replicas)) {
      if (Box::of(most).contains(Box::of(space))) grids.push_back({replicas, space});
    }
  }
  return grids;
}

void check_grid(const TrainingSetup& setup, const std::optional<RankGrid>& grid, int ranks) {
  constexpr size_t kMostListed = 40;
  const std::vector<RankGrid> valid = grids_for(setup, ranks);
  if (grid ? std::ranges::count(valid, *grid) > 0 : !valid.empty()) return;
  const std::string limits = text("these samples and batches allow at most {}x{}",
                                  max_replicas(setup), join(max_blocks(setup), "x"));
  if (valid.empty()) {
    int fewer = ranks - 1;
    while (grids_for(setup, fewer).empty()) --fewer;
    throw UsageError("{} ranks fit no grid, as {}", ranks, limits)
        .with_hint("use {} ranks, or larger batches", fewer);
  }
  std::vector<std::string> names;
  for (const RankGrid& one : std::span(valid).first(std::min(valid.size(), kMostListed)))
    names.push_back(one.to_text());
  throw UsageError(
      option("grid", grid->to_text()), "{}",
      grid->ranks() != ranks ? text("this is for {} ranks, not {}", grid->ranks(), ranks) : limits)
      .with_hint("choose from {}{}", join(names, ", "),
                 valid.size() > kMostListed ? " and more" : "");
}

Index SampleAssignment::largest_share(Index samples, int replicas, bool balances) {
  return std::min(ceil_div(samples, replicas) * (balances ? 2 : 1), samples);
}

// Each sample goes to the replica that would finish it first.
Interval SampleAssignment::share_of(Interval indices, int replica) const {
  using FinishTime = std::pair<double, int>;  // The time, and the replica.
  std::priority_queue<FinishTime, std::vector<FinishTime>, std::greater<>> finish_times;
  for (int i = 0; i < std::ssize(speeds_); ++i) finish_times.emplace(0, i);
  std::vector<Index> counts(speeds_.size());
  for (Index left = indices.size(); left > 0; --left) {
    const int next = finish_times.top().second;
    finish_times.pop();
    if (++counts[next] < micro_batch_size_ || sync_batch_size_ == 0)
      finish_times.emplace(static_cast<double>(counts[next] + 1) / speeds_[next], next);
  }
  const Index first = std::reduce(counts.begin(), counts.begin() + replica, indices.begin);
  return {first, first + counts[replica]};
}

std::vector<SampleAssignment::Share> SampleAssignment::shares_for(Interval step,
                                                                  int replica) const {
  std::vector<Share> shares;
  const Index stride = sync_batch_size_ > 0 ? sync_batch_size_ : step.size();
  for (Index first = step.begin; first < step.end; first += stride) {
    const Interval batch = intersect({first, first + stride}, step);
    const Interval own = share_of(batch, replica);
    for (Index at = own.begin; at < own.end; at += micro_batch_size_)
      shares.push_back(
          {intersect({at, at + micro_batch_size_}, own), sync_batch_size_ > 0 ? batch.size() : 0});
  }
  return shares;
}

}  // namespace tilewise
