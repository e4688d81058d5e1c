// What the command line cannot reach or show. Its tests hold the results to ONNX Runtime's.

#include "runtime/executor.hpp"

#include <gtest/gtest.h>

#include "models.hpp"
#include "plan/planner.hpp"

namespace tilewise {
namespace {

struct Setup {
  std::vector<std::vector<unsigned>> seeds = {{1}};  // By input, then by sample.
  bool least_memory = false;
  std::optional<Index> step_rows;
  std::optional<Box> region;
  Index scratch_bytes = 0;
  std::function<void(PlanRequest&)> adjust;
  int cancel_at = 0;  // If not 0, an earlier run is cancelled at that check.
  int threads = 2;
};

struct Outcome {
  std::vector<std::vector<float>> outputs;  // [sample][y][x][channel]
  Schedule schedule;
  std::vector<Executor::NodeCounters> work;
  Index peak_bytes = 0;
};

Outcome execute(const Graph& graph, const Setup& setup) {
  std::atomic<int> checks_left = 0;
  Resources resources = resources_of(kGiB, setup.threads);
  resources.cancelled = [&] { return --checks_left == 0; };
  Job job(resources);
  const std::unique_ptr<Device> device = open_device(job);
  const auto batch = static_cast<int>(setup.seeds.front().size());
  PlanRequest request{.wanted = {.batch = batch},
                      .scratch_bytes = setup.scratch_bytes,
                      .step_rows = setup.step_rows};
  for (const int output : graph.outputs)
    request.wanted.regions.push_back(setup.region.value_or(Box::of(graph.nodes[output].extent)));
  request.threads = job.threads();
  if (setup.adjust) setup.adjust(request);
  Planner planner(graph, request, *device);
  Outcome outcome{.schedule = planner.plan(setup.least_memory ? planner.min_bytes() : kGiB)};

  std::vector<ArrayPtr> images;
  std::vector<std::unique_ptr<Reader>> readers;
  std::vector<std::vector<Reader*>> inputs;
  for (const std::vector<unsigned>& seeds : setup.seeds) {
    inputs.emplace_back();
    for (const unsigned seed : seeds) {
      images.push_back(random_image(graph.nodes[0].extent[kY], kWidth, kChannels, seed));
      inputs.back().push_back(readers.emplace_back(images.back()->open(job, {})).get());
    }
  }
  std::vector<View> targets;
  for (const Box& region : request.wanted.regions) {
    float* data = outcome.outputs.emplace_back(batch * region.volume() * kChannels, NAN).data();
    targets.push_back(View::dense(data, DType::f32, kChannels, region, batch));
  }
  Executor executor(job, *device, graph, outcome.schedule, batch);
  if (setup.cancel_at > 0) {
    checks_left = setup.cancel_at;
    EXPECT_THROW((executor.start({inputs}), executor.finish([](const auto&) {})), Error);
  }
  executor.start({inputs});
  for (Index strip = 0; strip < volume(outcome.schedule.passes.back().strips); ++strip) {
    executor.begin_strip(strip);
    while (const auto piece = executor.next()) copy_pixels(piece->pixels, targets[piece->output]);
  }
  outcome.work = executor.work();
  outcome.peak_bytes = job.budget().peak();
  return outcome;
}

void expect_close(std::span<const float> actual, std::span<const float> expected) {
  ASSERT_EQ(actual.size(), expected.size());
  float largest = 0;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], 1e-4 * largest) << i;
}

void without_groups(PlanRequest& request) { request.allows_groups = false; }

TEST(Executor, ComputesEachRowOfEachLayerOnceInEachStrip) {
  const Graph graph = graph_of(unet());
  for (const bool least_memory : {false, true}) {
    const Outcome outcome =
        execute(graph, {.least_memory = least_memory, .adjust = without_groups});
    const Index strips = volume(outcome.schedule.passes[0].strips);
    EXPECT_TRUE(strips > 1 || !least_memory);
    EXPECT_LE(outcome.peak_bytes, outcome.schedule.bytes);
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      EXPECT_EQ(outcome.work[i].rows, strips * graph.nodes[i].extent[kY]) << graph.nodes[i].name;
    }
    // At each cut, the last layer repeats no column, the resize one a side, and the input 7.
    const auto repeated = [&](size_t node) { return outcome.work[node].pixels / kHeight - kWidth; };
    EXPECT_EQ(repeated(graph.nodes.size() - 1), 0);
    EXPECT_EQ(repeated(graph.nodes.size() - 2), 2 * (strips - 1));
    EXPECT_EQ(repeated(0), 2 * 7 * (strips - 1));
  }
}

TEST(Executor, RingsDoNotGrowWithTheImage) {
  const auto rows = [](Index height) {
    const Outcome outcome =
        execute(graph_of(unet(), height), {.step_rows = 4, .adjust = without_groups});
    Index most = 0;
    for (const Task& task : outcome.schedule.passes[0].tasks) most = std::max(most, task.ring_rows);
    return most;
  };
  EXPECT_EQ(rows(200), rows(800));
  EXPECT_LT(rows(200), 32);
}

TEST(Executor, WholeRingsRunALayerAtATimeToTheSameResult) {
  const Graph graph = graph_of(unet());
  const Outcome whole = execute(graph, {.step_rows = kUnlimited});
  const Pass& pass = whole.schedule.passes[0];
  size_t count = 0;
  for (StepIterator steps(graph, pass); steps.next();) ++count;
  EXPECT_EQ(count, pass.tasks.size());
  for (const Index rows : {1, 5, 16}) {
    expect_close(execute(graph, {.least_memory = true, .step_rows = rows}).outputs[0],
                 whole.outputs[0]);
  }
}

TEST(Executor, EveryDivisionOfAStepGivesTheSameResult) {
  const Graph graph = graph_of(wide_pair(), 40);
  const Outcome plain =
      execute(graph, {.adjust = [](PlanRequest& request) { request.workspace_limit = 0; }});
  for (const Policy policy : {Policy::undivided, Policy::power_of_two, Policy::all}) {
    size_t most_calls = 0;
    for (const Index limit : {2 * kMiB, 3 * kMiB, 4 * kMiB, 8 * kMiB, kUnlimited}) {
      const Outcome outcome = execute(graph, {.step_rows = 37, .adjust = [&](PlanRequest& request) {
                                                request.policy = policy;
                                                request.workspace_limit = limit;
                                                request.allows = [](const AlgorithmInfo& method) {
                                                  return method.workspace_per_tile > 0;
                                                };
                                              }});
      EXPECT_LE(outcome.schedule.workspace_bytes, limit);
      EXPECT_LE(outcome.peak_bytes, outcome.schedule.bytes);
      for (const Task& task : outcome.schedule.passes[0].tasks)
        most_calls = std::max(most_calls, task.calls.size());
      expect_close(outcome.outputs[0], plain.outputs[0]);
    }
    EXPECT_EQ(most_calls > 1, policy != Policy::undivided);
  }
}

TEST(Executor, GroupsAndThreadsDoNotChangeTheResult) {
  for (const ModelFile& model : {unet(), chain_of_passes(3)}) {
    const Graph graph = graph_of(model);
    const Outcome plain =
        execute(graph, {.seeds = {{1, 2}}, .adjust = without_groups, .threads = 1});
    for (const int threads : {1, 2, 7}) {
      // On so small an image, groups pay only if page faults are free and main memory is slow.
      const auto favours_groups = [](PlanRequest& request) {
        request.maps_memory = false;
        request.rates.scale(WorkKind::main_memory, 20);
      };
      const Outcome grouped =
          execute(graph, {.seeds = {{1, 2}}, .adjust = favours_groups, .threads = threads});
      const std::vector<Task>& tasks = grouped.schedule.passes[0].tasks;
      EXPECT_TRUE(
          std::ranges::any_of(tasks, [](const Task& task) { return task.group != nullptr; }));
      EXPECT_LE(grouped.peak_bytes, grouped.schedule.bytes);
      expect_close(grouped.outputs[0], plain.outputs[0]);
      EXPECT_EQ(
          execute(graph, {.seeds = {{1, 2}}, .adjust = favours_groups, .threads = threads}).outputs,
          grouped.outputs);
    }
  }
}

TEST(Executor, RunsAgainAfterItWasCancelledAnywhere) {
  const Graph graph = graph_of(chain_of_passes(2), 4);
  const Outcome whole = execute(graph, {});
  for (int check = 1; check <= 24; ++check)
    expect_close(execute(graph, {.cancel_at = check}).outputs[0], whole.outputs[0]);
}

// The U-Net's output less its mean, the mean itself, and a coarser tensor.
ModelFile with_several_outputs() {
  ModelFile model = unet();
  model.nodes.push_back({"GlobalAveragePool", {"y"}, {"mean"}});
  model.nodes.push_back({"Sub", {"y", "mean"}, {"centred"}});
  model.outputs = {"centred", "mean", "c"};
  return model;
}

TEST(Executor, GlobalAveragePoolingSeesTheWholeImage) {
  const std::vector<float> y = execute(graph_of(unet()), {}).outputs[0];
  std::vector<double> sums(kChannels);
  for (size_t i = 0; i < y.size(); ++i) sums[i % kChannels] += y[i];
  std::vector<float> mean(kChannels);
  for (int c = 0; c < kChannels; ++c) mean[c] = static_cast<float>(sums[c] / (kHeight * kWidth));
  std::vector<float> centred = y;
  for (size_t i = 0; i < y.size(); ++i) centred[i] -= mean[i % kChannels];

  const Outcome outcome = execute(graph_of(with_several_outputs()), {.least_memory = true});
  EXPECT_EQ(outcome.schedule.passes.size(), 2);
  expect_close(outcome.outputs[0], centred);
  expect_close(outcome.outputs[1], mean);

  ModelFile one_output = with_several_outputs();
  one_output.outputs.resize(1);
  const Outcome row =
      execute(graph_of(one_output), {.region = Box::at({0, 70, 0}, {1, 1, kWidth})});
  expect_close(row.outputs[0],
               std::span(centred).subspan(70 * kWidth * kChannels, kWidth * kChannels));
}

TEST(Executor, KeepsTensorsBetweenPassesInMemoryOrOnDisk) {
  constexpr int kBlocks = 8;
  const Graph graph = graph_of(chain_of_passes(kBlocks));
  const auto sweeps_of_input = [](const Outcome& outcome) {
    return outcome.work.front().pixels / (kHeight * kWidth);
  };
  const Outcome repeated = execute(graph, {.seeds = {{1, 2}}, .least_memory = true});
  EXPECT_GT(sweeps_of_input(repeated), kBlocks);
  for (const bool on_disk : {false, true}) {
    const Outcome kept =
        execute(graph, {.seeds = {{1, 2}}, .least_memory = on_disk, .scratch_bytes = kGiB});
    EXPECT_LE(sweeps_of_input(kept), 3);
    EXPECT_EQ(kept.schedule.checkpoint_bytes == 0, on_disk);
    EXPECT_LE(kept.schedule.checkpoint_bytes,
              2 * stored_bytes(graph.nodes[1], Box::of(graph.nodes[1].extent), 2));
    EXPECT_LE(kept.peak_bytes, kept.schedule.bytes);
    expect_close(kept.outputs[0], repeated.outputs[0]);
  }
}

TEST(Executor, ABatchOfTwoEqualsEachAlone) {
  const Graph graph = graph_of(with_several_outputs());
  const Outcome first = execute(graph, {.seeds = {{1}}});
  const Outcome second = execute(graph, {.seeds = {{2}}});
  for (const bool least_memory : {false, true}) {
    const Outcome both = execute(graph, {.seeds = {{1, 2}}, .least_memory = least_memory});
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const std::span<const float> all = both.outputs[i];
      expect_close(all.first(all.size() / 2), first.outputs[i]);
      expect_close(all.last(all.size() / 2), second.outputs[i]);
    }
  }
}

TEST(Executor, TakesSeveralInputs) {
  const ModelFile model{.opset = 17,
                        .inputs = {{"a"}, {"b"}},
                        .outputs = {"y"},
                        .nodes = {{"Mul", {"a", "b"}, {"y"}}}};
  std::vector<float> expected = random_floats(kHeight * kWidth * kChannels, 1);
  std::ranges::transform(expected, random_floats(std::ssize(expected), 2), expected.begin(),
                         std::multiplies{});
  EXPECT_EQ(execute(graph_of(model), {.seeds = {{1}, {2}}, .least_memory = true}).outputs[0],
            expected);
}

TEST(Graph, FusesIntoConvolutionsAndLeavesTheModelAlone) {
  const ModelFile model = unet();
  const Graph graph = graph_of(model);
  EXPECT_EQ(graph.nodes.size(),
            1 + model.nodes.size() - 2);  // The input, less a ReLU and a Concat.
  const auto* last = graph.nodes.back().as<Convolution>();
  EXPECT_EQ(last->input_channels, (std::vector{kChannels, kChannels}));
  EXPECT_EQ(last->weights, model.parameters.at("y.w").floats);
}

TEST(Graph, AWrapNeedsTwoStretches) {
  const AxisMap wrap = {PadMap{3, Border::wrap}, 100};
  EXPECT_EQ(wrap.required_input({0, 10}), (InputRanges{{{97, 100}, {0, 7}}}));
}

}  // namespace
}  // namespace tilewise
