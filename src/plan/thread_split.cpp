#include "plan/thread_split.hpp"

#include <cmath>

namespace tilewise {
namespace {

// Pipelining costs this factor: queues move pixels between cores' caches, and stages end unevenly.
constexpr double kHandoverCost = 1.05;

// While one thread encodes a band, the others run the tasks that are queued. Those last for about
// this share of its time.
constexpr double kQueuedShare = 0.6;

// A GPU and the host wait for each other for about this share of the quicker one's time, as one
// thread both launches kernels and takes the output.
constexpr double kUnhiddenShare = 0.25;

// Returns the thread counts to try for a stage: 0, and the two nearest to its share of the work.
std::array<int, 3> thread_counts(const Workload::HostStage& side, const Workload& work,
                                 int threads) {
  const double all = work.load.time_cost.seconds(1) + work.emit.time_cost.seconds(1) +
                     work.layer_seconds * threads;
  const double share = side.time_cost.parallel / all * threads;
  const auto below =
      static_cast<int>(std::clamp<double>(share, 1, static_cast<double>(side.max_threads)));
  return side.time_cost.seconds(1) > 0 ? std::array{0, below, below + 1} : std::array{0, 0, 0};
}

}  // namespace

double Workload::seconds(const ThreadSplit& split, int threads) const {
  if (!layers_need_threads) {
    if (split.producers + split.consumers == 0) return serial_seconds(threads);
    const double host = load.seconds(threads) + emit.seconds(threads);
    return std::max(layer_seconds, host) + kUnhiddenShare * std::min(layer_seconds, host);
  }
  if (split.consumers == 0) {
    const double others = 1 - 1.0 / threads;
    return serial_seconds(threads) -
           kQueuedShare * std::min(others * emit.time_cost.serial, layer_seconds);
  }
  const double layers = layer_seconds * threads / split.layers + load.seconds(split.layers);
  return kHandoverCost * std::max(layers, emit.seconds(split.consumers));
}

std::optional<ThreadSplit> divide_threads(const Workload& work, int threads) {
  if (!work.layers_need_threads && threads > 1) {
    const auto count = [&](const Workload::HostStage& side) {
      return side.time_cost.seconds(1) > 0 ? threads : 0;
    };
    return ThreadSplit{count(work.load), threads, count(work.emit)};
  }
  std::optional<ThreadSplit> best;
  double least = work.seconds({.layers = threads}, threads);
  if (least <= kHandoverCost * work.layer_seconds) return best;
  // On the host, loads are tasks among those of the layers.
  for (const int consumers : thread_counts(work.emit, work, threads)) {
    const ThreadSplit split = {0, threads - consumers, consumers};
    if (split.layers < 1 || work.seconds(split, threads) >= least) continue;
    best = split;
    least = work.seconds(split, threads);
  }
  return best;
}

}  // namespace tilewise
