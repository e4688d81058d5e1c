#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/grid.hpp"
#include "pipeline/run.hpp"
#include "support.hpp"

namespace tilewise {
namespace {

TEST(Grid, WalkInBlocksVisitsEachCellOnceAndFinishesEachBlock) {
  for (const Extent counts : {Extent{1, 1, 1}, {1, 13, 7}, {1, 3, 40}, {1, 16, 16}, {5, 6, 9}}) {
    const Grid grid(Box::of(counts), {1, 1, 1});
    for (const Index side : {1, 2, 4, 8}) {
      std::vector<Point> blocks;
      for (Index i = 0; i < grid.size(); ++i) {
        const Point p = grid.hilbert_order(i);
        const Point block = {p[kZ] / side, p[kY] / side, p[kX] / side};
        if (blocks.empty() || blocks.back() != block) blocks.push_back(block);
      }
      const Index expected = Grid(Box::of(counts), {side, side, side}).size();
      EXPECT_EQ(std::ssize(blocks), expected);
      EXPECT_EQ(std::ssize(std::set(blocks.begin(), blocks.end())), expected);
    }
  }
}

TEST(Grid, CoversBoxesAtNegativeAndHugeCoordinates) {
  const Box box = Box::at({0, -5, Index{1} << 39}, {1, 9, 11});
  const Grid grid(box, {1, 4, 4});
  Index pixels = 0;
  for (Index i = 0; i < grid.size(); ++i) pixels += grid[i].volume();
  EXPECT_EQ(grid.counts(), (Extent{1, 3, 3}));
  EXPECT_EQ(pixels, box.volume());
}

TEST(Error, HoldsItsPartsForAFrontEndToWord) {
  const Error error =
      in_context("row 3", UsageError(std::string("--axes.tif"), "it has {} series", 2)
                              .with_hint("choose one with {}", option("source-mpp", 0.1 + 0.2)));
  EXPECT_EQ(error.kind(), ErrorKind::usage);
  EXPECT_EQ(error.parts().subject.text(), "row 3: --axes.tif");
  EXPECT_EQ(error.parts().problem.text(), "it has 2 series");
  EXPECT_EQ(error.option(), "source-mpp");
  EXPECT_STREQ(error.what(), "row 3: --axes.tif: it has 2 series; choose one with source_mpp 0.3");
  const auto as_key = [](const OptionRef& key) { return text("[{}={}]", key.name, key.value); };
  EXPECT_EQ(error.parts().hint.text(as_key), "choose one with [source-mpp=0.3]");
}

TEST(Error, KeepsBracesInAUsersTextAndShortensItsPaths) {
  const Error error = InputError(std::string("/data/{0}.tif"), "{}", option("trace", "/data/{}"));
  EXPECT_EQ(error.message().relative_to("/data").text(), "{0}.tif: trace {}");
}

TEST(ByteCounter, ReclaimsBeforeItRefusesAndGetsLeasesBack) {
  Lease cached;
  ByteCounter counter(100, [&] { return std::exchange(cached, {}).bytes() > 0; });
  cached = Lease(counter, 60);
  Lease work(counter, 70);
  EXPECT_EQ(cached.bytes(), 0);
  EXPECT_THROW(work.admit(10), std::bad_alloc);
  work.add(30);
  work.shrink_to(5);
  EXPECT_EQ(counter.used(), 5);
  EXPECT_EQ(counter.peak(), 100);
}

TEST(Budget, SharesWhatIsSpareByWeightUpToWhatIsWanted) {
  Budget budget(1000);
  budget.reserve(100);
  const Claim& modest = budget.claim(50, 60);
  const Claim& light = budget.claim(20, 5000, 1);
  const Claim& heavy = budget.claim(20, 5000, 3);
  EXPECT_EQ(budget.min_bytes(), 190);
  budget.resolve();
  EXPECT_EQ(modest.granted, 60);
  EXPECT_EQ(light.granted, 220);
  EXPECT_EQ(heavy.granted, 620);
}

TEST(Budget, RecyclesBlocksOnlyWithinItsPeak) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "no block is mapped";
#endif
  Budget budget(8 * kMiB);
  budget.set_pooling(true);
  *budget.allocate(kMiB).as<int>() = 7;
  EXPECT_EQ(*budget.allocate(kMiB).as<int>(), 7);
  const Buffer other = budget.allocate(kMiB / 2);
  EXPECT_EQ(*budget.allocate(kMiB).as<int>(), 0);
}

TEST(Budget, InheritsWhatAnEarlierOneMadeAlikeWhileThereIsRoom) {
  BufferCache buffer_cache;
  int made = 0;
  const auto version_of = [&](const CacheKey& label, Index other_bytes = 0) {
    Budget budget(4 * kMiB);
    budget.use_cache(buffer_cache);
    const Buffer other = budget.allocate(other_bytes);
    const auto fill = [&](const Buffer& buffer) { *buffer.as<int>() = ++made; };
    return *budget.allocate_cached(kMiB, label, fill).as<int>();
  };
  const auto source = std::make_shared<int>();
  EXPECT_EQ(version_of({source, "a"}), 1);
  EXPECT_EQ(version_of({source, "b"}), 2);
  EXPECT_EQ(version_of({std::make_shared<int>(), "a"}), 3);
  EXPECT_EQ(version_of({source, "a"}), 1);
  EXPECT_EQ(version_of({source, "b"}, 3 * kMiB), 4);
}

TEST(Budget, RefusesToGoOverAndGetsFreedMemoryBack) {
  Budget budget(kMiB);
  Buffer first = budget.allocate(700 * kKiB);
  EXPECT_THROW(budget.allocate(400 * kKiB), Error);
  first = {};
  EXPECT_EQ(budget.allocate(kMiB).size(), kMiB);
  EXPECT_EQ(budget.peak(), kMiB);
}

TEST(Job, GivesUpThreadsBeforeItGivesUp) {
  const auto plan = [](Job& job) {
    job.budget().claim(job.threads() * 20 * kMiB);
    return [] {};
  };
  EXPECT_EQ(run_job(resources_of(100 * kMiB, 16), plan).threads, 4);
  EXPECT_THROW(run_job(resources_of(20 * kMiB, 16), plan), Error);
}

TEST(Job, StopsWhenCancelled) {
  std::atomic<bool> cancel = false;
  const Job job({.memory = kMiB, .threads = 3, .cancelled = [&] { return cancel.load(); }});
  std::atomic<int> started = 0;
  EXPECT_THROW(job.parallel_for(1000,
                                [&](Index, int) {
                                  ++started;
                                  cancel = true;
                                }),
               Error);
  EXPECT_LE(started, 3);
}

Index parallel_sum(int threads, Index count) {
  std::vector<Index> sums(threads);  // Unguarded: overlapping calls never share a worker number.
  parallel_for(threads, count, [&](Index i, int worker) { sums[worker] += i; });
  return std::reduce(sums.begin(), sums.end());
}

TEST(ThreadPool, ServesSeveralCallersAndNestedLoops) {
  std::atomic<Index> total = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int round = 0; round < 50; ++round)
          parallel_for(3, 10, [&](Index, int) { total += parallel_sum(4, 100); });
      });
    }
  }
  EXPECT_EQ(total, 4 * 50 * 10 * 4950);
}

TEST(ThreadPool, TellsANestedLoopThatItIsAlone) {
  const ScopedThreadLimit team(3);
  parallel_for(4, 8, [](Index, int) { EXPECT_EQ(ScopedThreadLimit::limit(4), 1); });
  // A loop of one item leaves the other threads free.
  parallel_for(4, 1, [](Index, int) { EXPECT_EQ(ScopedThreadLimit::limit(4), 3); });
  EXPECT_EQ(ScopedThreadLimit::limit(4), 3);
}

TEST(ThreadPool, WorksInAChildForkedWhileItIsBusy) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "the sanitizers' own locks do not survive a fork among threads";
#endif
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) parallel_sum(4, 50);
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      std::atomic<int> arrived =
          0;  // Each item waits for the other, so this needs a second thread.
      parallel_for(2, 2, [&](Index, int) {
        for (++arrived; arrived < 2;) std::this_thread::yield();
      });
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace tilewise
