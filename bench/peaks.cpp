// Prints what all cores together do with no other work: products, and bytes copied, a second.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iostream>
#include <vector>

#include "base/stopwatch.hpp"
#include "pipeline/resource_grant.hpp"
#include "threads/thread_pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peaks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Returns the products that it made.
double multiply() {
  constexpr hn::ScalableTag<float> kFloat;
  constexpr int kChains = 12;  // Enough to hide the latency on three ports.
  constexpr Index kTurns = 20'000'000;
  static volatile float unknown = 0.5F;
  const auto factor = hn::Set(kFloat, unknown);
  hn::Vec<decltype(kFloat)> sums[kChains];
  for (auto& sum : sums) sum = hn::Set(kFloat, unknown);
  for (Index turn = 0; turn < kTurns; ++turn) {
    HWY_UNROLL(12)
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) hwy::PreventElision(hn::ReduceSum(kFloat, sum));
  return static_cast<double>(kTurns * kChains * hn::Lanes(kFloat));
}

}  // namespace
}  // namespace tilewise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise {
namespace {

HWY_EXPORT(multiply);

// The median of some rounds, in each of which every thread does the work once.
double rate_of(int threads, const std::function<double(Index)>& work) {
  constexpr int kRounds = 11;
  std::vector<double> rates;
  for (int round = 0; round < kRounds; ++round) {
    std::atomic<double> done = 0;
    const Stopwatch watch;
    parallel_for(threads, threads, [&](Index thread, int) { done += work(thread); });
    rates.push_back(done / watch.seconds());
  }
  std::ranges::sort(rates);
  return rates[kRounds / 2];
}

void print_peaks() {
  constexpr Index kBytes = Index{1} << 28;
  const int threads = ResourceGrant({}, ResourceGrant::Lifetime::short_lived).resources().threads;
  std::vector<char> memory(2 * kBytes * threads, 1);
  const auto copy = [&](Index thread) {
    std::memcpy(&memory[2 * thread * kBytes], &memory[(2 * thread + 1) * kBytes], kBytes);
    return static_cast<double>(kBytes);
  };
  std::cout << rate_of(threads, [](Index) { return HWY_DYNAMIC_DISPATCH(multiply)(); }) << ' '
            << rate_of(threads, copy) << '\n';
}

}  // namespace
}  // namespace tilewise

int main() { tilewise::print_peaks(); }  // NOLINT(bugprone-exception-escape)
#endif
