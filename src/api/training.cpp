#include "api/training.hpp"

#include "api/model_defaults.hpp"
#include "api/plot.hpp"
#include "api/renaming.hpp"
#include "core/fail.hpp"
#include "graph/onnx/read.hpp"
#include "io/output_file.hpp"
#include "train/course.hpp"

namespace tilewise {
namespace {

void take_defaults(const ModelDefaults& defaults, TrainingConfig& config) {
  DataConfig& data = config.data;
  const Settings& own = defaults.settings;
  if (!data.normalize && data.mean.empty() && data.std.empty()) {
    if (!defaults.problem.empty())
      fail(Fault::input, "{}; state normalize in [data]", defaults.problem);
    data.normalize = own.infer.normalize;
    data.mean = own.infer.mean;
    data.std = own.infer.std;
  }
  if (data.geometry.mpp.empty() && data.geometry.scale.empty())
    data.geometry.mpp = own.geometry.mpp;
  if (data.classes.empty() && !config.model.outputs && own.save.classes.size() > 1)
    data.classes = own.save.classes;
}

// The nearest folder that exists already.
std::filesystem::path scratch_near(const std::filesystem::path& output) {
  std::filesystem::path folder = std::filesystem::absolute(output);
  while (!std::filesystem::is_directory(folder)) folder = folder.parent_path();
  return folder;
}

struct Briefing {
  Briefing(const std::filesystem::path& path, Resources given)
      : config(read_training_config(path)), resources(std::move(given)) {
    if (!config.model.file.empty()) {
      file = read_onnx(config.model.file);
      take_defaults(read_defaults(*file, config.model.file), config);
    }
    if (resources.scratch.empty() && std::getenv("TMPDIR") == nullptr)
      resources.scratch = scratch_near(config.output);
  }

  TrainingConfig config;
  std::optional<ModelFile> file;
  Resources resources;
};

// Readers advise flags, which training has as keys of its config.
[[noreturn]] void rethrow_with_config_keys(const Error& error) {
  constexpr std::pair<std::string_view, std::string_view> kKeys[] = {
      {"pass --skip-damaged", "set data.skip_damaged = true"},
      {"--source-mpp", "data.source_mpp"},
      {"--mpp", "data.mpp"},
      {"--scale", "data.scale"},
      {"--normalize", "data.normalize"},
      {"--mean", "data.mean"},
      {"--std", "data.std"},
      {"--time", "data.time"},
      {"--axes", "data.axes"},
      {"leave the flag out", "leave the key out"}};
  std::string message = error.what();
  for (const auto& [flag, key] : kKeys) message = renamed(std::move(message), flag, key);
  if (message == error.what()) throw;
  throw Error(error.kind(), message, error.code());
}

// It leaves out the counts that fit no grid, or not the budget.
std::vector<StepForecast> strong_scaling(const Course& course, const Cluster& cluster,
                                         const Resources& resources) {
  constexpr int kDoublings = 11;
  std::vector<StepForecast> steps;
  for (int i = 0; i <= kDoublings; ++i) {
    if (resources.on_progress) resources.on_progress("planning", i / (kDoublings + 1.0));
    const std::vector<RankGrid> grids = likely_grids(course, 1 << i);
    try {
      if (!grids.empty())
        steps.push_back(forecast_grids(course, grids, cluster, resources).front());
    } catch (const BudgetTooSmall&) {
      continue;
    }
  }
  return steps;
}

Plot plot_of(const TrainingForecast& forecast) {
  const auto point_of = [](const StepForecast& step) {
    return Plot::Point{static_cast<double>(step.grid.ranks()), step.seconds(),
                       step.is_extrapolated};
  };
  const StepForecast& own = forecast.grids.front();
  Plot plot = {.title = text("Predicted step: {} on a grid of {}",
                             Plot::seconds_text(own.seconds()), own.grid.to_text()),
               .resource = "Ranks",
               .amount_text = [](double ranks) { return fixed(ranks, 0); },
               .marked = point_of(own)};
  std::ranges::transform(forecast.scaling, std::back_inserter(plot.points), point_of);
  if (plot.points.empty()) plot.points.push_back(plot.marked);
  return plot;
}

}  // namespace

TrainingResult train_from(const std::filesystem::path& path, const TrainingOptions& options,
                          const Resources& resources) try {
  if (options.resume && options.overwrite)
    fail(Fault::usage, "--resume: give this or --overwrite, not both");
  Briefing briefing(path, resources);
  return train(std::move(briefing.config), std::move(briefing.file), options, briefing.resources);
} catch (const Error& error) {
  rethrow_with_config_keys(error);
}

TrainingForecast forecast_training(const std::filesystem::path& path,
                                   const Settings& settings) try {
  ChartFile plot(settings.plot, settings.save.overwrite, {&path, 1});
  TrainingForecast forecast = {settings.cluster.empty() ? Cluster::stored()
                                                        : Cluster::read(settings.cluster)};
  Briefing briefing(path, settings.resources);
  const Resources& resources = briefing.resources;
  const Course course(std::move(briefing.config), std::move(briefing.file),
                      {.threads = 1, .cancelled = resources.cancelled});
  const int ranks = settings.ranks.value_or(settings.grid.value_or(RankGrid{}).ranks());
  check_grid(course, settings.grid, ranks);
  forecast.grids = forecast_grids(
      course, settings.grid ? std::vector{*settings.grid} : likely_grids(course, ranks),
      forecast.cluster, resources);
  if (settings.plot.empty()) return forecast;
  forecast.scaling = strong_scaling(course, forecast.cluster, resources);
  plot_of(forecast).draw(plot);
  return forecast;
} catch (const Error& error) {
  rethrow_with_config_keys(error);
}

}  // namespace tilewise
