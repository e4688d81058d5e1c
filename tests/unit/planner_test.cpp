#include "plan/planner.hpp"

#include <gtest/gtest.h>

#include "models.hpp"
#include "plan/algorithms/knapsack.hpp"
#include "plan/algorithms/micro_batch_split.hpp"
#include "plan/thread_split.hpp"

namespace tilewise {
namespace {

constexpr std::array<Algorithm, 3> kAlgorithms = {"a", "b", "c"};

// Whole numbers of seconds, so that sums are exact.
std::vector<MicroBatch> random_calls(std::mt19937& random, Index rows, Policy policy) {
  std::vector<MicroBatch> calls;
  for (const Algorithm algorithm : kAlgorithms) {
    const auto per_row = static_cast<Index>(random() % 4);
    for (const Index size : sizes_under(policy, rows, 1))
      calls.push_back({algorithm, size, static_cast<double>(random() % 9 + size * (5 - per_row)),
                       size * per_row});
  }
  return calls;
}

// Tries every sequence of calls.
double brute_force(std::span<const MicroBatch> calls, Index rows, Index limit) {
  double best = rows == 0 ? 0 : HUGE_VAL;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].rows > rows || calls[i].workspace_bytes > limit) continue;
    best = std::min(best,
                    calls[i].seconds + brute_force(calls.subspan(i), rows - calls[i].rows, limit));
  }
  return best;
}

void expect_consistent(const MicroBatchSplit& division, Index rows, Index limit) {
  double seconds = 0;
  for (const MicroBatch& call : division.calls) {
    rows -= call.rows;
    seconds += call.seconds;
    EXPECT_LE(call.workspace_bytes, std::min(limit, division.workspace_bytes));
  }
  EXPECT_EQ(rows, 0);
  EXPECT_EQ(seconds, division.seconds);
}

TEST(MicroBatchSplit, PoliciesAllowTheirSizes) {
  EXPECT_EQ(sizes_under(Policy::undivided, 12, 1), (std::vector<Index>{12}));
  EXPECT_EQ(sizes_under(Policy::power_of_two, 12, 1), (std::vector<Index>{1, 2, 4, 8, 12}));
  EXPECT_EQ(sizes_under(Policy::all, 14, 4), (std::vector<Index>{4, 8, 12, 14}));
}

TEST(MicroBatchSplit, EqualsBruteForce) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto rows = static_cast<Index>(1 + random() % 8);
    const auto limit = static_cast<Index>(random() % 12);
    const auto calls = random_calls(random, rows, static_cast<Policy>(seed % 3));
    const std::optional<MicroBatchSplit> division = fastest_split(calls, rows, limit);
    ASSERT_EQ(division ? division->seconds : HUGE_VAL, brute_force(calls, rows, limit)) << seed;
    if (division) expect_consistent(*division, rows, limit);
  }
}

TEST(MicroBatchSplit, HoldsTheBestForEverySetOfAlgorithms) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto calls = random_calls(random, 7, Policy::power_of_two);
    const std::vector<MicroBatchSplit> divisions = splits_by_algorithms(calls, 7, 6);
    for (unsigned set = 1; set < 1U << kAlgorithms.size(); ++set) {
      const auto allowed = [&](const MicroBatch& call) {
        return (set >> (call.algorithm[0] - 'a') & 1) != 0;
      };
      std::vector<MicroBatch> some;
      std::ranges::copy_if(calls, std::back_inserter(some), allowed);
      double best = HUGE_VAL;
      for (const MicroBatchSplit& division : divisions) {
        if (std::ranges::all_of(division.calls, allowed)) best = std::min(best, division.seconds);
      }
      ASSERT_EQ(best, brute_force(some, 7, 6)) << seed << ' ' << set;
    }
  }
}

using Groups = std::vector<std::vector<Knapsack::Item>>;

double brute_force(const Groups& groups, size_t first, Index bytes) {
  if (bytes < 0) return HUGE_VAL;
  if (first == groups.size()) return 0;
  double best = HUGE_VAL;
  for (const auto& offer : groups[first])
    best = std::min(best, offer.seconds + brute_force(groups, first + 1, bytes - offer.bytes));
  return best;
}

TEST(Knapsack, EqualsBruteForceForEveryBudget) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    Groups groups(1 + random() % 5);
    for (auto& offers : groups) {
      offers.resize(1 + random() % 4);
      for (auto& offer : offers)
        offer = {static_cast<double>(random() % 20), static_cast<Index>(random() % 10)};
    }
    const Knapsack knapsack(groups);
    const std::vector<Knapsack::Item> front = knapsack.front();
    for (Index bytes = 0; bytes < 50; ++bytes) {
      const auto fitting =
          std::ranges::count_if(front, [&](const auto& total) { return total.bytes <= bytes; });
      Knapsack::Item total = {fitting > 0 ? 0 : HUGE_VAL, 0};
      for (size_t i = 0; fitting > 0 && i < groups.size(); ++i) {
        const auto& offer = groups[i][knapsack.picks(fitting - 1)[i]];
        total = {total.seconds + offer.seconds, total.bytes + offer.bytes};
      }
      ASSERT_LE(total.bytes, bytes);
      ASSERT_EQ(total.seconds, brute_force(groups, 0, bytes)) << seed << ' ' << bytes;
    }
  }
}

TEST(ThreadSplit, ASerialStageGetsAThreadOfItsOwn) {
  const Workload serial = {
      .load = {{.parallel = 8}, 16}, .layer_seconds = 4, .emit = {{.serial = 4}}};
  const ThreadSplit split = divide_threads(serial, 8).value_or(ThreadSplit{});
  EXPECT_EQ(split.consumers, 1);
  EXPECT_EQ(split.producers + split.layers + split.consumers, 8);
  EXPECT_LT(serial.seconds(split, 8), 0.7 * serial.serial_seconds(8));
  EXPECT_FALSE(divide_threads(serial, 1));
  EXPECT_FALSE(divide_threads({.load = {{.parallel = 32}, 16}, .layer_seconds = 4}, 8));
}

TEST(Planner, MoreMemoryIsNeverSlower) {
  Job job(resources_of(kGiB));
  const auto device = open_device(job);
  for (const ModelFile& model : {unet(), wide_pair(), chain_of_passes(4)}) {
    const Graph graph = graph_of(model, 3000);
    const PlanRequest request = {.wanted = {.regions = {Box::of(graph.nodes.back().extent)}},
                                 .scratch_bytes = kGiB,
                                 .threads = 3};
    const Index least = Planner(graph, request, *device).min_bytes();
    std::vector<double> times;
    for (Index bytes = least; bytes < 256 * kMiB; bytes += bytes / 5) {
      Planner planner(graph, request, *device);  // A fresh one remembers no other budget's answer.
      EXPECT_LE(planner.plan(bytes).bytes, bytes);
      times.push_back(planner.plan(bytes).seconds);
    }
    EXPECT_TRUE(std::ranges::is_sorted(times, std::greater{}));
    EXPECT_LT(times.back(), 0.9 * times.front());
  }
}

TEST(Layering, KeepsOnlyTheTensorsThatARankNeedsAHaloOf) {
  ModelFile model{.opset = 17, .inputs = {{"x"}}, .outputs = {"y"}};
  add_convolution(model, "x", "a");
  model.nodes.push_back(
      {"MaxPool", {"a"}, {"low"}, {{"kernel_shape", {{2, 2}}}, {"strides", {{2, 2}}}}});
  add_convolution(model, "low", "b");
  model.nodes.push_back({"GlobalAveragePool", {"b"}, {"y"}});
  const auto outline_for = [&](Index height, int rank) {
    Graph graph = graph_of(model, height);
    graph.results = std::exchange(graph.outputs, {});
    return outline_with_halos(graph, {.shard = {{1, 2, 1}, rank}, .exchanges_halos = true});
  };
  const auto kept_in = [](const PassOutline& outline) {
    std::vector<int> nodes;
    std::ranges::transform(outline.checkpoints, std::back_inserter(nodes),
                           &CheckpointedTensor::node);
    return nodes;
  };
  for (const int rank : {0, 1}) {
    EXPECT_EQ(kept_in(outline_for(16, rank)), (std::vector{0, 2}));
    EXPECT_EQ(kept_in(outline_for(18, rank)), (std::vector{0, 1, 2}));  // A window spans the cut.
  }
  // The pool's last row draws on the input's halo, through the convolution before it.
  EXPECT_EQ(outline_for(16, 0).passes[1].interior.value_or(Box{})[kY], (Interval{0, 3}));
}

}  // namespace
}  // namespace tilewise
