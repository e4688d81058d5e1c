#include "commands/commands.hpp"

#include "api/fingerprint.hpp"
#include "api/state.hpp"
#include "io/location.hpp"
#include "transform/colour/stain.hpp"
#include "transform/steps/arguments.hpp"
#include "transform/steps/pipeline.hpp"

namespace tilewise {
namespace {

void fit_target(Step& step, const Resources& resources) {
  const auto target = step.arguments.find("target");
  if (target == step.arguments.end() || target->second.word.empty()) return;
  const StainMethod method = step.name == "macenko" ? StainMethod::macenko : StainMethod::reinhard;
  target->second = fit_staining(Image::open(target->second.word).state().lazy, method, resources);
}

// Gives a geometric step the --interp, --border and --fill that it does not state itself.
void inherit_sampling(Step& step, const Geometry& geometry) {
  const StepKind& kind = find_step(step.name);
  const auto takes = [&](std::string_view name) {
    return std::ranges::count(kind.parameters, name, &Parameter::name) > 0;
  };
  const auto inherit = [&](std::string_view name, auto choice,
                           std::span<const std::string_view> words) {
    if (choice && takes(name))
      step.arguments.emplace(name, std::string(words[static_cast<int>(*choice)]));
  };
  if (kind.effect != StepKind::Effect::geometric) return;
  inherit("interp", geometry.interpolation, kFilters);
  inherit("border", geometry.border, kBorders);
  if (!geometry.fill.empty() && takes("fill")) step.arguments.emplace("fill", geometry.fill);
}

// Labels are taken as a mask, so that one seed moves an image and its mask alike.
Image augmented(const Image& image, const Settings& settings) {
  AugmentParams draw = read_pipeline(settings.augment).draw(settings.seed.value_or(0), 0, 0);
  const std::string drawn = draw.to_text();
  for (Step& step : draw.steps) inherit_sampling(step, settings.geometry);
  const auto move = [draw, name = settings.augment.string()](const LazyImage& lazy_image) {
    return with_error_context(name, [&] {
      return lazy_image.info().labels ? draw.mask(lazy_image.with_new_chain())
                                      : draw.image(lazy_image);
    });
  };
  Image::State result = derived(image, move, draw.to_text()).state();
  result.applied.emplace_back("augment", drawn);
  return image_of(std::move(result));
}

// Marks the pipeline's file and any stain target as inputs, so that no output replaces them.
Image guarding_inputs(const Image& image, const Settings& settings) {
  Image::State result = image.state();
  result.lazy = result.lazy.with_edited_info([&](ArrayInfo& info) {
    if (!settings.augment.empty()) info.sources.push_back(settings.augment);
    for (const Step& step : settings.steps) {
      const std::string target = StepValues(step).string("target", "");
      if (!target.empty()) info.sources.emplace_back(target);
    }
  });
  return image_of(std::move(result));
}

Image with_intensity(const Image& image, const Settings& settings) {
  if (settings.intensity.empty()) return image;
  const Image other = Image::open(settings.intensity);
  return image.with_intensity(settings.open.time && other.axes().starts_with('t')
                                  ? other.at_time(*settings.open.time)
                                  : other);
}

// Whether the input itself is the mask or the labels, which the geometry must then not blend.
bool holds_objects(const Image& image, const std::filesystem::path& output,
                   const Settings& settings) {
  const std::optional<Step>& method = settings.infer.objects;
  const LazyImage& given = image.state().lazy;
  Geometry beyond_crop = settings.geometry;
  beyond_crop.crop = {};
  const bool may_blend =
      !settings.steps.empty() || fingerprint_line(beyond_crop) != fingerprint_line(Geometry());
  const bool is_mask =
      (given.stored() != nullptr && given.stored()->info().labels) ||
      (may_blend && given.info().colour_channels() == 1 && !is_float(given.info().dtype));
  const auto moves = [](const Step& step) {
    return find_step(step.name).effect == StepKind::Effect::geometric;
  };
  return is_mask && std::ranges::all_of(settings.steps, moves) &&
         (method ? !method->arguments.contains("threshold")
                 : !settings.save.table.empty() || has_extension(output, ".csv"));
}

}  // namespace

std::vector<Step> steps_of(const Settings& settings) {
  std::vector<Step> steps = settings.steps;
  for (Step& step : steps) {
    inherit_sampling(step, settings.geometry);
    fit_target(step, settings.resources);
  }
  return steps;
}

Image transformed(const std::filesystem::path& input, const std::filesystem::path& output,
                  const Settings& settings, const std::vector<Step>& steps) {
  if (settings.seed && settings.augment.empty())
    throw UsageError(option("seed", *settings.seed), "this chooses a draw of {}", option("augment"))
        .with_hint("give that too");
  Image image = Image::open(input, settings.open);
  Geometry geometry = settings.geometry;
  geometry.labels = geometry.labels || holds_objects(image, output, settings);
  image = with_intensity(image, settings);
  if (settings.tissue) {
    Step skip{"skip_glass"};
    if (!settings.geometry.fill.empty()) skip.arguments.emplace("fill", settings.geometry.fill);
    image = image.apply(skip);
  }
  image = image.transform(geometry);
  for (const Step& step : steps) image = image.apply(step);
  if (!settings.augment.empty()) image = augmented(image, settings);
  if (const std::optional<Step>& method = settings.infer.objects; method && method->name != "none")
    image = image.objects(*method);
  return guarding_inputs(image, settings);
}

Image inferred(const Model& model, const std::filesystem::path& input, const Settings& settings,
               const std::vector<Step>& steps) {
  const Image image = with_intensity(Image::open(input, settings.open), settings);
  std::map<std::string, Image> others;
  OpenOptions all_times = settings.open;
  const std::optional<Index> time = std::exchange(all_times.time, {});
  for (const auto& [name, path] : settings.inputs) {
    const Image other = Image::open(path, all_times);
    others.emplace(name, time && other.axes().starts_with('t') ? other.at_time(*time) : other);
  }
  return guarding_inputs(model.infer(image, settings.infer, settings.geometry, steps, others),
                         settings);
}

}  // namespace tilewise
