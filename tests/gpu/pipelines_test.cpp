// Whole jobs: warps into colours into networks, within a budget.

#include "../unit/models.hpp"
#include "backend/device_array.hpp"
#include "graph/autodiff/gradient.hpp"
#include "pipeline/run.hpp"
#include "pipeline/transfer.hpp"
#include "plan/planner.hpp"
#include "rig.hpp"
#include "runtime/executor.hpp"
#include "train/data/loader.hpp"
#include "transform/blurred.hpp"
#include "transform/colour/colour.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

constexpr Index kRows = 48;

ArrayPtr augmented(const ArrayPtr& image) {
  const Warp turn = {.to_source = {{{{1, 0, 0, 0}, {0, 0.98, 0.02, -1.5}, {0, -0.02, 0.98, 3}}}}};
  return recoloured(warped(image, turn, Border::reflect, image->info()), colour::Noise{1, 0.1},
                    kChannels, image->info());
}

// Each kind of step, after each kind of border.
ArrayPtr through_all_steps(const ArrayPtr& image, Border border) {
  const Box all = image->info().box();
  const ArrayPtr soft = gaussian_blur(augmented(augmented(image)), {0, 1.5, 1}, border);
  return augmented(crop(soft, all.shifted({0, -7, 9}), border));
}

struct Ran {
  Held output;
  Schedule schedule;
  Report report;
};

// With the least memory, and whatever is kept between passes on disk, or with all that it wants.
Ran run_graph(const Graph& graph, const ArrayPtr& image, Resources resources, bool is_tight) {
  const Graph::Node& last = graph.nodes[graph.outputs.front()];
  Ran ran = {{DType::f32, last.channels, Box::of(last.extent)}};
  resources.objective = is_tight ? Objective::memory : Objective::speed;
  ran.report = run_job(resources, [&](Job& job) {
    const std::shared_ptr<Device> device = open_device(job);
    const std::shared_ptr<Reader> reader = image->open(job, {image->info().box()});
    const auto planner =
        std::make_shared<Planner>(graph,
                                  PlanRequest{.wanted = {.regions = {ran.output.view.box}},
                                              .scratch_bytes = kGiB,
                                              .threads = job.threads()},
                                  *device);
    const NetworkClaim claim(job, *device, planner->min_memory(), [] { return MemoryLimit{}; });
    return [&, device, reader, planner, claim] {
      reader->start();
      Executor executor(job, *device, graph, ran.schedule = planner->plan(claim.granted()));
      executor.start({{{reader.get()}}});
      executor.finish([&](const OutputRows& piece) { copy_pixels(piece.pixels, ran.output.view); });
    };
  });
  return ran;
}

Graph saliency_graph(const ModelFile& model) {
  const Extent extent = {1, kRows, kWidth};
  return saliency_of(fuse(lower(model, 2, extent, std::array{kChannels}), FusionMode::gradient), 0,
                     extent);
}

TEST(Pipelines, NetworksGiveTheCpusResultsAtAnyBudget) {
  const ArrayPtr image = augmented(random_image(kRows, kWidth, kChannels, 1));
  for (const Graph& graph : {graph_of(unet(), kRows), graph_of(chain_of_passes(2), kRows),
                             saliency_graph(chain_of_passes(1))}) {
    const Held expected = run_graph(graph, image, on("cpu"), false).output;
    for (const bool is_tight : {false, true}) {
      if (simulator() != nullptr) simulator()->is_eager = !is_tight;
      const Ran ran = run_graph(graph, image, on("cuda"), is_tight);
      expect_near(ran.output, expected, 1e-4);
      const auto is_cut = [](const Pass& pass) { return volume(pass.strips) > 1; };
      EXPECT_EQ(std::ranges::any_of(ran.schedule.passes, is_cut), is_tight);
    }
  }
}

TEST(Pipelines, ATooSmallBudgetNamesOneThatWorks) {
  const Graph graph = graph_of(unet(), kRows);
  const ArrayPtr image = random_image(kRows, kWidth, kChannels, 1);
  Resources resources = on("cuda");
  resources.device_memory = kMiB;
  try {
    run_graph(graph, image, resources, false);
    FAIL();
  } catch (const Error& error) {
    const std::string message = error.what();
    resources.device_memory = std::stoi(message.substr(message.find("device_memory ") + 14)) * kMiB;
  }
  const Report report = run_graph(graph, image, resources, false).report;
  EXPECT_GT(report.device_peak, resources.device_memory - kMiB);
  EXPECT_LE(report.device_peak, resources.device_memory);
}

TEST(Pipelines, ArraysMayBeginAndEndOnTheGpu) {
  const Rig rig;
  const ArrayPtr image = random_image(kRows, kWidth, kChannels, 1);
  const ArrayInfo& info = image->info();
  const auto write = [&](const ArrayPtr& array, const View& to, const std::string& device) {
    run_job(on(device), [&](Job& job) {
      return plan_transfer(job, *array, device_sink(job, info, {to, device}), "");
    });
  };
  const Held expected(DType::f32, kChannels, info.box());
  const Held actual = expected.twin();
  const Placed first(*rig.gpu, actual.view);
  const Placed second(*rig.gpu, actual.view);
  write(augmented(image), expected.view, "cpu");
  write(image, first.view, "cuda");
  write(augmented(device_array(info, {first.view, "cuda:0"}, {})), second.view, "cuda");
  rig.gpu->copy_sync(second.view, actual.view);
  expect_near(actual, expected);
}

TEST(Pipelines, BordersOfTilesOnTheGpuAreTheCpus) {
  const ArrayPtr image = random_image(11, 13, kChannels, 1);
  for (const Border border : {Border::constant, Border::edge, Border::reflect, Border::wrap}) {
    const ArrayPtr array = through_all_steps(image, border);
    const auto pixels_on = [&](const std::string& device) {
      const Held pixels(DType::f32, kChannels, array->info().box());
      run_job(on(device), [&](Job& job) {
        return plan_transfer(job, *array, std::make_shared<MemorySink>(array->info(), pixels.view),
                             "");
      });
      return pixels;
    };
    expect_near(pixels_on("cuda"), pixels_on("cpu"));
  }
}

// Like an image of integers, it needs no search for NaN, whose answer would come back to the host.
ArrayPtr valid_image(Index height, Index width) {
  const ArrayPtr image = random_image(height, width, kChannels, 1);
  ArrayInfo info = image->info();
  info.may_hold_nan = false;
  return with_info(image, std::move(info));
}

// These count what only the simulator can see.
class Simulated : public testing::Test {
 protected:
  void SetUp() override {
    if (probe_ == nullptr) GTEST_SKIP() << "this is a real GPU";
    *probe_ = {.allocated_bytes = probe_->allocated_bytes, .launches = probe_->launches};
    for (auto& [name, count] : probe_->launches) count = 0;
  }
  SimulatorProbe* probe_ = simulator();
};

TEST_F(Simulated, AugmentedTilesGoIntoANetworkWithoutComingBack) {
  const Graph graph = graph_of(unet(), kRows);
  const Ran ran = run_graph(graph, through_all_steps(valid_image(kRows, kWidth), Border::reflect),
                            on("cuda"), true);
  EXPECT_EQ(probe_->downloaded_bytes, ran.output.view.batch_stride);
  EXPECT_LT(probe_->pageable_bytes, ran.schedule.bytes) << "only constants may be pageable";
  // The host waits for an idle GPU only to end a strip.
  EXPECT_LE(probe_->drains, volume(ran.schedule.passes.back().strips));
}

TEST_F(Simulated, BatchesThatAreMadeAheadStayOnTheGpu) {
  const ArrayPtr image = augmented(valid_image(8, 9));
  const auto data = std::make_shared<DataSet>(DataSet{.images = std::vector(12, LazyImage(image))});
  Rig rig;
  Budget& budget = rig.gpu->budget();
  const Index largest = Loader::batch_bytes(2, bytes_of(image));
  const Index room = (Loader::GpuMemory::kBatchesInUse + 1) * largest;
  Loader loader(data, Loader::BatchPlan::of(0, {0, 12}, 2), on("cuda"),
                {{rig.gpu.get(), largest, room}});
  std::optional<Batch> batch;
  for (int i = 0; i < 6; ++i)
    EXPECT_EQ((batch = loader.next({})).value().space, MemorySpace::device);
  EXPECT_EQ(probe_->downloaded_bytes, 0);
  EXPECT_LE(budget.peak(), room);

  const Held expected(DType::f32, kChannels, image->info().box());
  const Held actual = expected.twin();
  run_job(on("cpu"), load_job(*image, expected.view.data));
  View last = image->info().view(batch.value().images.get() + bytes_of(image), image->info().box());
  last.space = MemorySpace::device;
  rig.gpu->copy_sync(last, actual.view);
  expect_near(actual, expected);
}

TEST_F(Simulated, BlankTilesAreNotUploaded) {
  const ArrayPtr image = random_image(kRows, kWidth, kChannels, 1);
  const ArrayPtr beside = warped(image, {.to_source = Affine::shifting({0, 0.5, 9000})},
                                 Border::constant, image->info());
  run_graph(graph_of(unet(), kRows), beside, on("cuda"), false);
  EXPECT_LT(probe_->uploaded_bytes - probe_->pageable_bytes,
            image->info().bytes_in(image->info().box()) / 10);
}

TEST_F(Simulated, AllocationsStayWithinThePlanAndAreFreed) {
  const Graph graph = graph_of(chain_of_passes(2), kRows);
  const ArrayPtr image = random_image(kRows, kWidth, kChannels, 1);
  Resources alone = on("cuda");
  alone.threads = 1;
  run_graph(graph, image, alone, true);  // The process keeps its staging stream.
  const Index before = probe_->peak_bytes = probe_->allocated_bytes;
  const Ran ran = run_graph(graph, image, alone, false);
  EXPECT_LE(probe_->peak_bytes - before, ran.schedule.bytes);
  EXPECT_EQ(probe_->allocated_bytes, before);
}

TEST_F(Simulated, AFailedCallIsReportedAndLeavesTheGpuUsable) {
  ModelFile model{.opset = 17, .inputs = {{"x"}}, .outputs = {"y"}};
  add_convolution(model, "x", "y");
  const Graph graph = graph_of(model, 4);
  const ArrayPtr image = augmented(random_image(4, kWidth, kChannels, 1));
  const Held expected = run_graph(graph, image, on("cuda"), false).output;
  int reported = 0;
  for (Index calls = 0; probe_->calls_to_failure < 0; ++calls) {
    probe_->calls_to_failure = calls;
    try {
      expect_near(run_graph(graph, image, on("cuda"), false).output, expected, 1e-5);
    } catch (const Error& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with("device cuda: cu")) << error.what();
      ++reported;
    }
  }
  probe_->calls_to_failure = -1;
  EXPECT_GT(reported, 40);
}

TEST_F(Simulated, MisuseIsCaught) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Rig rig;
  const Held pixels(DType::f32, 1, Box::of({1, 1, 8}));
  pixels.set(0, 1);
  const Placed from(*rig.gpu, pixels.view);
  const Placed to(*rig.gpu, pixels.twin().view);
  rig.gpu->copy(from.view, to.view);
  rig.gpu->copy_sync(to.view, pixels.view);
  EXPECT_EQ(pixels[0], 0) << "work that nobody waited for has run";
  View beyond = to.view;
  beyond.data += sizeof(float);
  EXPECT_DEATH(rig.gpu->copy_sync(pixels.view, beyond), "outside its allocation");
}

}  // namespace
}  // namespace tilewise
