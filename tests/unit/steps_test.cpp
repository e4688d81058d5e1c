#include "plan/steps.hpp"

#include <gtest/gtest.h>

#include "models.hpp"

namespace tilewise {
namespace {

// A crop of a reflected, enlarged image, beside a stride that rounds.
ModelFile uneven() {
  ModelFile model{.opset = 17, .inputs = {{"x"}}, .outputs = {"y", "z"}};
  model.parameters["zoom"] = Constant::of_floats({4}, {1, 1, 1.5, 1});
  model.nodes.push_back({"Pad",
                         {"x"},
                         {"a"},
                         {{"pads", {{0, 0, 40, 0, 0, 0, 90, 0}}}, {"mode", {.text = "reflect"}}}});
  model.nodes.push_back({"Resize", {"a", "", "zoom"}, {"b"}, {{"mode", {.text = "cubic"}}}});
  add_convolution(model, "b", "y");
  model.nodes.push_back(
      {"MaxPool", {"y"}, {"z"}, {{"kernel_shape", {{2, 2}}}, {"strides", {{2, 2}}}}});
  return model;
}

// For each task, the most rows that its ring holds before a step and after one. And the steps.
auto unroll(const Graph& graph, const Pass& pass, bool skips) {
  std::vector<std::array<Index, 2>> peaks(pass.tasks.size());
  Index count = 0;
  for (StepIterator steps(graph, pass); const auto step = steps.next(); ++count) {
    auto& [before, after] = peaks[step->task];
    before = std::max(before, step->rows.begin - step->keep_from);
    after = std::max(after, step->rows.end - step->keep_from);
    if (skips) steps.skip_repeats();
  }
  return std::pair{peaks, count};
}

TEST(StepIterator, SkippingRepeatsShortensNoRing) {
  for (const ModelFile& model : {unet(), uneven(), chain_of_passes(2)}) {
    int shortened = 0;
    for (unsigned trial = 0; trial < 100; ++trial) {
      std::mt19937 random(trial);
      const Graph graph = graph_of(model, 600 + static_cast<Index>(random() % 900));
      OutputRequest goal;
      for (const int output : graph.outputs)
        goal.regions.push_back(Box::of(graph.nodes[output].extent));
      for (Pass& pass : make_passes(graph, goal, {})) {
        for (Task& task : pass.tasks) task.step_rows = Index{1} << (random() % 4);
        pass.tasks[random() % pass.tasks.size()].step_rows = 6;
        const auto [all, all_count] = unroll(graph, pass, false);
        const auto [some, some_count] = unroll(graph, pass, true);
        ASSERT_EQ(some, all) << trial;
        shortened += some_count < all_count / 2 ? 1 : 0;
      }
    }
    EXPECT_GT(shortened, 0);
  }
}

}  // namespace
}  // namespace tilewise
