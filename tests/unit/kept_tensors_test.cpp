#include "runtime/checkpoint_store.hpp"

#include <gtest/gtest.h>

#include "base/grid.hpp"
#include "support.hpp"

namespace tilewise {
namespace {

Index count_open_files() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
}

TEST(CheckpointStore, ManyInFilesTakeAboutOneDescriptorEachAndComeBackWhole) {
  constexpr int kTensors = 40;
  constexpr int kChannels = 3;
  constexpr int kSamples = 2;
  const Box box = Box::at({1, 2, 3}, {2, 50, 170});
  const Index count = kSamples * box.volume() * kChannels;
  Graph graph;
  graph.nodes.resize(kTensors, {.channels = kChannels});
  Schedule schedule;
  for (int node = 0; node < kTensors; ++node)
    schedule.checkpoints.push_back(
        {.node = node, .box = box, .bytes = count * Index{sizeof(float)}});
  Job job({.memory = kGiB, .threads = 3});
  const auto device = open_device(job);
  CheckpointStore tensors(job, *device, graph, schedule, kSamples);

  const Index before = count_open_files();
  tensors.begin_pass(0, true);
  EXPECT_GT(count_open_files() - before, kTensors);
  EXPECT_LT(count_open_files() - before, kTensors * 3 / 2);

  const auto view_of = [&](std::vector<float>& values) {
    return View::dense(values.data(), DType::f32, kChannels, box, kSamples);
  };
  for (const int node : {0, kTensors - 1}) {
    std::vector<float> found(count, 1);
    tensors.read(node, view_of(found));
    EXPECT_TRUE(found == std::vector<float>(count));
    std::vector<float> given = random_floats(count, node);
    for (const Box& strip : halves(box)) tensors.write(node, view_of(given).crop(strip));
    tensors.read(node, view_of(found));
    EXPECT_TRUE(found == given);
  }
}

}  // namespace
}  // namespace tilewise
