// What the command line cannot reach or show. Its tests hold the results to ONNX Runtime's.

#include "stream/executor.hpp"

#include <gtest/gtest.h>

#include "graph/fuse.hpp"
#include "graph/lower.hpp"
#include "plan/planner.hpp"
#include "separate_device.hpp"
#include "support.hpp"

namespace tilewise {
namespace {

constexpr Index kHeight = 150;
constexpr Index kWidth = 270;
constexpr int kChannels = 8;

void add_convolution(ModelFile& model, const std::string& input, const std::string& output,
                     int ins = kChannels) {
  const auto seed = static_cast<unsigned>(model.nodes.size());
  model.parameters[output + ".w"] =
      Constant::of_floats({kChannels, ins, 3, 3}, random_floats(kChannels * ins * 9, seed));
  model.nodes.push_back(
      {"Conv", {input, output + ".w"}, {output}, {{"pads", {{1, 1, 1, 1}}}}, output});
}

// Two levels, with a skip connection.
ModelFile unet() {
  ModelFile model{.opset = 17, .inputs = {{"x"}}, .outputs = {"y"}};
  model.parameters["zoom"] = Constant::of_floats({4}, {1, 1, 2, 2});
  add_convolution(model, "x", "a");
  model.nodes.push_back({"Relu", {"a"}, {"skip"}});
  model.nodes.push_back(
      {"MaxPool", {"skip"}, {"low"}, {{"kernel_shape", {{2, 2}}}, {"strides", {{2, 2}}}}});
  add_convolution(model, "low", "b");
  add_convolution(model, "b", "c");
  model.nodes.push_back({"Resize", {"c", "", "zoom"}, {"high"}});
  model.nodes.push_back({"Concat", {"skip", "high"}, {"both"}});
  add_convolution(model, "both", "y", 2 * kChannels);
  return model;
}

Graph graph_of(const ModelFile& model, Index height = kHeight) {
  return fuse(lower(model, 2, {1, height, kWidth}, std::vector(model.inputs.size(), kChannels)));
}

struct Setup {
  std::vector<std::vector<unsigned>> seeds = {{1}};  // By input, then by sample.
  bool least_memory = false;
  bool separate_device = false;
  std::vector<Pace> paces;
  std::optional<Box> region;
  Index scratch_bytes = 0;
};

struct Outcome {
  std::vector<std::vector<float>> outputs;  // [sample][y][x][channel]
  Schedule schedule;
  std::vector<Executor::Work> work;
  Index peak_bytes = 0;
};

Outcome execute(const Graph& graph, const Setup& setup) {
  Job job(resources_of(kGiB));
  const std::unique_ptr<Device> device =
      setup.separate_device ? std::make_unique<SeparateDevice>(job) : open_device(job);
  const auto batch = static_cast<int>(setup.seeds.front().size());
  PlanRequest request{
      .goal = {.batch = batch}, .scratch_bytes = setup.scratch_bytes, .paces = setup.paces};
  for (const int output : graph.outputs)
    request.goal.regions.push_back(setup.region.value_or(Box::of(graph.nodes[output].extent)));
  Planner planner(graph, request, *device);
  Outcome outcome{.schedule = planner.plan(setup.least_memory ? planner.least_bytes() : kGiB)};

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
  for (const Box& region : request.goal.regions) {
    float* data = outcome.outputs.emplace_back(batch * region.volume() * kChannels, NAN).data();
    targets.push_back(View::dense(data, DType::f32, kChannels, region, batch));
  }
  Executor executor(job, *device, graph, outcome.schedule, batch);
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

TEST(Executor, ComputesEachRowOfEachLayerOnceInEachStrip) {
  const Graph graph = graph_of(unet());
  for (const bool least_memory : {false, true}) {
    const Outcome outcome = execute(graph, {.least_memory = least_memory});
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
    const Outcome outcome = execute(graph_of(unet(), height), {.paces = {{4, 4}}});
    Index most = 0;
    for (const Task& task : outcome.schedule.passes[0].tasks) most = std::max(most, task.ring_rows);
    return most;
  };
  EXPECT_EQ(rows(200), rows(800));
  EXPECT_LT(rows(200), 32);
}

TEST(Executor, WholeRingsRunALayerAtATimeToTheSameResult) {
  const Graph graph = graph_of(unet());
  const Outcome whole = execute(graph, {.paces = {Pace::whole()}});
  const Pass& pass = whole.schedule.passes[0];
  size_t count = 0;
  for (Steps steps(graph, pass); steps.next();) ++count;
  EXPECT_EQ(count, pass.tasks.size());
  for (const Pace pace : {Pace{1, 1}, {5, 3}, {16, 4}}) {
    expect_close(execute(graph, {.least_memory = true, .paces = {pace}}).outputs[0],
                 whole.outputs[0]);
  }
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

// Each block is centred, so each needs a pass of its own.
ModelFile chain_of_passes(int blocks) {
  ModelFile model{.opset = 17, .inputs = {{"0"}}, .outputs = {std::to_string(blocks)}};
  model.parameters["damping"] = Constant::of_floats({}, {0.04F});  // Else rounding errors grow.
  for (int i = 0; i < blocks; ++i) {
    const std::string name = std::to_string(i);
    add_convolution(model, name, name + "a");
    add_convolution(model, name + "a", name + "b");
    model.nodes.push_back({"GlobalAveragePool", {name + "b"}, {name + "c"}});
    model.nodes.push_back({"Sub", {name + "b", name + "c"}, {name + "d"}});
    model.nodes.push_back({"Mul", {name + "d", "damping"}, {name + "e"}});
    model.nodes.push_back({"Tanh", {name + "e"}, {std::to_string(i + 1)}});
  }
  return model;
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
    for (const bool separate_device : {false, true}) {
      const Outcome kept = execute(graph, {.seeds = {{1, 2}},
                                           .least_memory = on_disk,
                                           .separate_device = separate_device,
                                           .scratch_bytes = kGiB});
      EXPECT_LE(sweeps_of_input(kept), 3);
      EXPECT_EQ(kept.schedule.kept_bytes == 0, on_disk);
      EXPECT_LE(kept.schedule.kept_bytes, 2 * whole_bytes(graph, 1, 2));
      EXPECT_LE(kept.peak_bytes, kept.schedule.bytes);
      expect_close(kept.outputs[0], repeated.outputs[0]);
    }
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

TEST(Executor, RunsOnADeviceWithItsOwnMemoryAndQueue) {
  const Graph graph = graph_of(with_several_outputs());
  const Outcome direct = execute(graph, {.seeds = {{1, 2}}});
  const Outcome queued =
      execute(graph, {.seeds = {{1, 2}}, .least_memory = true, .separate_device = true});
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    expect_close(queued.outputs[i], direct.outputs[i]);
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
  EXPECT_EQ(wrap.reach({0, 10}), (Reach{{{97, 100}, {0, 7}}}));
}

}  // namespace
}  // namespace tilewise
