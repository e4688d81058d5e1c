#include "cli/steps.hpp"

#include "api/state.hpp"
#include "core/fail.hpp"
#include "transform/arguments.hpp"
#include "transform/stain.hpp"

namespace tilewise::cli {
namespace {

void fit_target(Step& step, const Resources& resources) {
  const auto target = step.arguments.find("target");
  if (target == step.arguments.end() || target->second.word.empty()) return;
  const StainMethod method = step.name == "macenko" ? StainMethod::macenko : StainMethod::reinhard;
  target->second =
      fit_staining(Image::open(target->second.word).state().picture, method, resources);
}

}  // namespace

std::string describe_steps() {
  constexpr size_t kNameWidth = 14;
  constexpr size_t kHelpWidth = 31;
  std::string lines = "Steps, as NAME:VALUE:ARGUMENT=VALUE. The first argument needs no name.\n";
  for (const StepKind& kind : all_steps()) {
    std::string line = std::string(kind.name).append(kNameWidth - kind.name.size(), ' ');
    line += kind.help;
    if (!kind.parameters.empty()) line.resize(kNameWidth + kHelpWidth, ' ');
    for (const Parameter& parameter : kind.parameters) line += text(" {}", parameter.name);
    lines += text("  {}\n", line);
  }
  return lines;
}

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
  if (kind.effect != StepKind::Effect::moves) return;
  inherit("interp", geometry.interpolation, kFilters);
  inherit("border", geometry.border, kBorders);
  if (!geometry.fill.empty() && takes("fill")) step.arguments.emplace("fill", geometry.fill);
}

std::vector<Step> steps_of(const Settings& settings) {
  std::vector<Step> steps = settings.steps;
  for (Step& step : steps) {
    inherit_sampling(step, settings.geometry);
    fit_target(step, settings.resources);
  }
  return steps;
}

Image guarding_inputs(const Image& image, const Settings& settings) {
  Image::State result = image.state();
  ArrayInfo info = result.array()->info();
  if (!settings.augment.empty()) info.sources.push_back(settings.augment);
  for (const Step& step : settings.steps) {
    const std::string target = Values(step).word("target", "");
    if (!target.empty()) info.sources.emplace_back(target);
  }
  result.picture = Picture(redescribe(result.array(), std::move(info)));
  return Image(std::make_shared<Image::State>(std::move(result)));
}

}  // namespace tilewise::cli
