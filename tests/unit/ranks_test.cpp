#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "distributed/shard.hpp"
#include "io/codecs/zstd_dictionary.hpp"
#include "train/distributed/gradient_reducer.hpp"
#include "train/distributed/grid.hpp"

namespace tilewise {
namespace {

TEST(Shard, PartsAndBlocksCoverAnImageOnce) {
  for (const Extent extent : {Extent{1, 37, 50}, {9, 5, 2}, {1, 1, 1}}) {
    for (const Extent& grid : grids_over(extent, 12)) {
      Index parts = 0;
      Index blocks = 0;
      for (int rank = 0; rank < 12; ++rank) {
        const Shard shard = {grid, rank};
        const Box part = shard.part_of(extent);
        parts += part.volume();
        blocks += shard.block_of(extent).volume();
        if (!part.empty()) {
          EXPECT_EQ(shard.rank_at(part.origin(), extent), rank);
        }
        for (int other = 0; other < rank; ++other)
          EXPECT_TRUE(
              intersect(shard.block_of(extent), Shard{grid, other}.block_of(extent)).empty());
      }
      EXPECT_EQ(parts, volume(extent));
      EXPECT_EQ(blocks, volume(extent));
    }
  }
}

TEST(SampleAssignment, FasterLanesTakeLargerShares) {
  SampleAssignment assignment(3, 100, 0);
  assignment.set_speeds({1, 3, 2});
  Index next = 60;
  for (const auto& [lane, share] : {std::pair(0, 10), {1, 30}, {2, 20}}) {
    const std::vector<SampleAssignment::Share> turns = assignment.shares_for({60, 120}, lane);
    ASSERT_EQ(turns.size(), 1U);
    EXPECT_EQ(turns[0].indices, (Interval{next, next + share}));
    next += share;
  }
}

std::vector<float> across_wire(ClusterConfig::GradientType wire, std::span<float> values) {
  std::vector<std::byte> bytes(compressed_bytes(wire, std::ssize(values)));
  compress_gradients(wire, values, bytes.data());
  std::vector<float> arrived(values.size());
  add_decompressed(wire, bytes.data(), arrived);
  return arrived;
}

TEST(GradientType, RoundsAtAnyScaleAndKeepsWhatIsLost) {
  using enum ClusterConfig::GradientType;
  std::mt19937 random(0);
  for (const auto& [wire, error] : {std::pair(fp16, 0x1p-11F), {fp8, 0x1p-3F}}) {
    for (const float scale : {1e-20F, 1.0F, 1e20F}) {
      std::vector<float> sent(1000);
      for (float& value : sent) value = scale * std::normal_distribution<float>()(random);
      std::vector<float> lost = sent;
      const std::vector<float> arrived = across_wire(wire, lost);
      for (size_t i = 0; i < sent.size(); ++i) {
        EXPECT_NEAR(arrived[i], sent[i], error * std::abs(sent[i]));
        EXPECT_FLOAT_EQ(arrived[i] + lost[i], sent[i]);
      }
    }
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> values = {1, bad};
      EXPECT_FALSE(std::isfinite(across_wire(wire, values)[1]));
    }
  }
}

TEST(ZstdDictionary, ShrinksBlocksThatShareContentAndDecodesEachAlone) {
  std::mt19937 random(0);
  std::vector<std::string> words(16, std::string(200, '\0'));
  for (std::string& word : words)
    std::ranges::generate(word, [&] { return static_cast<char>(random()); });
  std::vector<std::string> blocks(200);
  for (std::string& block : blocks) {
    std::ranges::shuffle(words, random);
    block = std::accumulate(words.begin(), words.begin() + 8, std::string());
  }
  const std::string content = ZstdDictionary::train(std::span(blocks).subspan(1));
  const std::string small = ZstdDictionary(content).compress(std::as_bytes(std::span(blocks[0])));
  EXPECT_LT(small.size(), blocks[0].size() / 4);
  std::string back(blocks[0].size(), '\0');
  ZstdDictionary(content).decompress(small, std::as_writable_bytes(std::span(back)));
  EXPECT_EQ(back, blocks[0]);
}

}  // namespace
}  // namespace tilewise
