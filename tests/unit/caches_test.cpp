// What is kept for reuse: tiles, buffers, scratch objects and plans.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "models.hpp"
#include "pipeline/tiled_reader.hpp"
#include "runtime/planner_cache.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

class TileCacheTest : public testing::Test {
 protected:
  static constexpr Index kBytes = 100;

  // Fetches a tile that holds its own number.
  void fetch(Index number) {
    cache.with_tile(
        {0, {0, 0, number}}, kBytes,
        [&](std::byte* tile) {
          ++decodes;
          if (std::exchange(damaged, false)) throw InputError("damaged");
          *tile = static_cast<std::byte>(number);
        },
        [&](const std::byte* tile) { EXPECT_EQ(*tile, static_cast<std::byte>(number)); });
  }

  void SetUp() override { cache.add_reader(0, {4 * (kBytes + TileCache::kEntryBytes)}); }

  Budget budget{4 * kBytes};
  TileCache cache{budget};
  std::atomic<int> decodes = 0;
  static inline thread_local bool damaged = false;
};

TEST_F(TileCacheTest, DecodesOnceForAllThreads) {
  parallel_for(4, 400, [&](Index i, int) { fetch(i % 4); });
  EXPECT_EQ(decodes, 4);
}

TEST_F(TileCacheTest, EvictsTheLeastRecentlyUsed) {
  for (const Index number : {0, 1, 2, 3, 0, 4, 0, 2, 3}) fetch(number);
  EXPECT_EQ(decodes, 5);
  fetch(1);
  EXPECT_EQ(decodes, 6);
}

TEST_F(TileCacheTest, SurvivesAFailedDecode) {
  damaged = true;
  EXPECT_THROW(fetch(7), Error);
  fetch(7);
  EXPECT_EQ(decodes, 2);
}

TEST_F(TileCacheTest, EvictsNoTileThatIsInUse) {
  parallel_for(4, 20'000, [&](Index i, int) { fetch(i * i % 11); });
  EXPECT_GT(decodes, 6);
  EXPECT_LE(budget.peak(), 4 * kBytes);
}

TEST(ObjectPool, MakesNoMoreThanAreInUseAtOnce) {
  std::atomic<int> made = 0;
  ObjectPool<int> pool([&] { return ++made, 0; });
  grow_pool(8);
  for (int round = 0; round < 200; ++round) {
    parallel_for(3, 50, [&](Index, int) {
      const auto held = pool.acquire();
      EXPECT_EQ(++*held, 1);
      --*held;
    });
  }
  EXPECT_LE(made, 3);
}

TEST(ObjectPool, GivesAThreadWhatItLastReleased) {
  ObjectPool<int> pool([] { return 0; });
  auto own = pool.acquire();
  auto other = pool.acquire();
  const int* last = own.get();
  own.reset();
  std::jthread([&] { other.reset(); }).join();
  EXPECT_EQ(pool.acquire().get(), last);
}

// Each pixel holds the number of its tile.
class CountingReader final : public TiledReader {
 public:
  static constexpr Extent kTile = {1, 1024, 1024};
  static inline const ArrayInfo kInfo = {.extent = {1, 1024, 8 * kTile[kX]}};

  CountingReader(Job& job, bool is_file)
      : TiledReader(job, Source{.info = kInfo, .tile = kTile, .is_file = is_file}, {kInfo.box()},
                    WorkKind::copy) {}

  // Returns how many tiles had to be decoded to read a pixel of each.
  Index read_all() {
    for (Index x = 0; x < kInfo.extent[kX]; x += kTile[kX]) {
      uint8_t value = 0;
      read(kInfo.view(&value, Box::at({0, 7, x}, {1, 1, 1})));
      EXPECT_EQ(value, x / kTile[kX]);
    }
    return std::exchange(decodes_, 0);
  }

 private:
  void decode(const Point& position, const View& pixels) override {
    ++decodes_;
    fill_pixels(pixels, std::array{static_cast<std::byte>(position[kX])});
  }

  Index decodes_ = 0;
};

TEST(TiledReader, SharesOnlyTheTilesOfFilesWithOtherJobs) {
  for (const bool is_file : {true, false}) {
    Budget budget(kGiB);
    TileCache shared(budget);
    Job job(resources_of(kGiB, 1), false, {&shared, kGiB});
    CountingReader(job, is_file).read_all();
    EXPECT_EQ(budget.peak() > 0, is_file);
  }
}

TEST(TiledReader, DecodesAgainIfItCannotSpill) {
  for (const bool is_disk_full : {false, true}) {
    Job job(resources_of(kGiB, 1));
    CountingReader reader(job, true);
    job.budget().resolve(false);
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit tight = {is_disk_full ? 1000 : limit.rlim_cur, limit.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    for (int round = 0; round < 4; ++round) reader.read_all();
    const Index decodes = reader.read_all();
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, handler);
    EXPECT_EQ(decodes, is_disk_full ? 8 : 0);
  }
}

TEST(BufferCache, KeepsLargeBlocksAndResults) {
  BufferCache cache;
  Budget budget(kGiB);
  budget.use_cache(cache);
  const auto is_kept = [&](Index bytes, const CacheKey& key) {
    budget.allocate_cached(bytes, key, [](const Buffer&) {});
    return cache.take(bytes, key).data() != nullptr;
  };
  EXPECT_TRUE(is_kept(Pages::kLarge, {}));
  EXPECT_TRUE(is_kept(100, {.derivation = "transposed"}));
  EXPECT_FALSE(is_kept(100, {}));
}

TEST(BufferCache, WorksInAChildForkedWhileItIsBusy) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "the sanitizers' own locks do not survive a fork among threads";
#endif
  BufferCache cache;
  for (int i = 0; i < 1000; ++i) cache.put(Pages(8), {});
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) cache.take(9, {});
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(cache.take(8, {}).size() == 8 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(PlannerCache, PlansAgainAfterNewTimings) {
  Job job(resources_of(kGiB));
  const auto device = open_device(job);
  const Graph graph = graph_of(unet());
  const PlanRequest request = {.wanted = {.regions = {Box::of(graph.nodes.back().extent)}}};
  PlannerCache cache;
  const std::shared_ptr<Planner> first = cache.take(graph, request, *device);
  cache.put(first);
  EXPECT_EQ(cache.take(graph, request, *device), first);
  cache.put(first);

  const std::string folder = testing::TempDir() + "timings-" + std::to_string(getpid());
  setenv("TILEWISE_CACHE", folder.c_str(), 1);
  TimingCache(device->name()).update("a layer", {{"direct", 1}});
  std::filesystem::remove_all(folder);
  EXPECT_NE(cache.take(graph, request, *device), first);
}

}  // namespace
}  // namespace tilewise
