#include "api/recipe.hpp"
#include "api/state.hpp"
#include "backend/device.hpp"
#include "core/fail.hpp"
#include "graph/onnx/read.hpp"
#include "io/codecs.hpp"
#include "io/source.hpp"
#include "transform/normalize.hpp"

namespace tilewise {
namespace {

// More than this means that the image states a printer's resolution, not its own.
constexpr double kMostDefaultZoom = 16;

using Warnings = std::vector<std::string>;

void default_normalization(const ModelDefaults& defaults, DType dtype, InferOptions& options,
                           Warnings& warnings) {
  if (!options.normalize && options.mean.empty() && options.std.empty()) {
    if (!defaults.problem.empty()) {
      fail(Fault::input, "{}; state the normalisation with --normalize", defaults.problem);
    }
    options.normalize = defaults.settings.infer.normalize;
    options.mean = defaults.settings.infer.mean;
    options.std = defaults.settings.infer.std;
    if (!options.normalize && options.mean.empty() && options.std.empty() && dtype != DType::f32) {
      warnings.push_back(
          text("the network gets raw {} values; pass --normalize if it was trained on others",
               name_of(dtype)));
    }
  }
}

void default_spacing(const ModelDefaults& defaults, const Image& image, Geometry& geometry,
                     Warnings& warnings) {
  const std::vector<double>& wanted = defaults.settings.geometry.mpp;
  if (wanted.empty() || !geometry.mpp.empty() || !geometry.scale.empty() || geometry.level) return;
  const std::vector<double> spacing = image.mpp();
  if (!spacing.empty() && std::ranges::min(spacing) > 0) {
    if (std::ranges::max(spacing) > kMostDefaultZoom * std::ranges::max(wanted)) {
      fail(Fault::usage,
           "the model expects {} micrometres per pixel, and the image says {}; correct it with "
           "--source-mpp, or confirm with --mpp",
           join(wanted), join(spacing));
    }
    geometry.mpp = wanted;
  } else {
    warnings.push_back(text(
        "the model expects {} micrometres per pixel, and the image's spacing is unknown, so it "
        "is not rescaled; pass --source-mpp",
        join(wanted)));
  }
}

OptionValues describe_input(const Settings& settings) {
  OptionValues applied = {
      {"normalize", to_text(settings.infer.normalize.value_or(Normalization{}))}};
  if (!settings.infer.mean.empty()) applied.emplace_back("mean", join(settings.infer.mean));
  if (!settings.infer.std.empty()) applied.emplace_back("std", join(settings.infer.std));
  if (!settings.geometry.mpp.empty()) applied.emplace_back("mpp", join(settings.geometry.mpp));
  if (settings.infer.precision != Precision::fp32)
    applied.emplace_back("precision", name_of(settings.infer.precision));
  return applied;
}

// The file's date would not show that a model was loaded before the file last changed.
std::uint32_t checksum_of(const ModelFile& model) {
  std::uint32_t sum = 0;
  for (const auto& [name, parameter] : model.parameters) {
    if (parameter.floats) sum = crc32c_of(std::as_bytes(std::span(*parameter.floats)), sum);
  }
  return sum;
}

// The names are those of the model's own channels.
void name_classes(std::vector<std::string> names, bool argmax, ArrayInfo& info) {
  clean_names(names);
  if (argmax || (info.labels && info.channels == 1)) {
    if (names.size() == 1) names.insert(names.begin(), "background");
    info.class_names = std::move(names);
  } else if (std::ssize(names) == info.channels) {
    info.channel_names = std::move(names);
  }
}

void check_input_names(const ModelFile& model, const std::map<std::string, Image>& others) {
  std::vector<std::string> names(model.inputs.size());
  std::ranges::transform(model.inputs, names.begin(), &ModelFile::Input::name);
  for (const auto& [name, other] : others) {
    if (std::ranges::count(names, name) == 0)
      fail(Fault::usage, "--input {}: the model's inputs are {}", name, join(names, ", "));
  }
  if (others.size() + 1 != names.size()) {
    fail(Fault::usage, "{}: the model's inputs are {}; give all but one with --input NAME=FILE",
         model.name, join(names, ", "));
  }
}

Image prepared(const Image& image, const Geometry& geometry, const std::vector<Step>& steps) {
  Image result = image.transform(geometry);
  for (const Step& step : steps) result = result.apply(step);
  return result;
}

// Adds an input to an inference, and its history to that of the result.
void add_model_input(Inference& inference, const Image& image, Image::State& result) {
  const Picture& picture = image.state().picture;
  const InferOptions& how = inference.options;
  const ArrayInfo& info = picture.info();
  const ArrayInfo& first = result.picture.info();
  if (info.rank != first.rank || info.extent != first.extent) {
    fail(Fault::input, "input '{}' is {}, and the image {}; give them one size",
         inference.model->inputs[inference.inputs.size()].name, join(info.shape(), " x "),
         join(first.shape(), " x "));
  }
  inference.inputs.push_back(normalize(picture.array(), picture,
                                       how.normalize.value_or(Normalization{}), how.mean, how.std));
  if (picture.array() == result.array()) return;
  const Image::State& other = image.state();
  std::ranges::copy(other.warnings, std::back_inserter(result.warnings));
  if (other.recipe.empty()) result.recipe.clear();
  if (result.recipe.empty()) return;
  result.recipe.push_back(text("input {}", inference.inputs.size()));
  std::ranges::copy(other.recipe, std::back_inserter(result.recipe));
}

}  // namespace

Model Model::load(const std::filesystem::path& path) {
  const auto file = std::make_shared<const ModelFile>(read_onnx(path));
  return Model(std::make_shared<State>(file, read_defaults(*file, path), checksum_of(*file)));
}

Image Model::infer(const Image& image, const InferOptions& options, const Geometry& geometry,
                   const std::vector<Step>& steps,
                   const std::map<std::string, Image>& others) const {
  const ModelFile& file = *state_->file;
  Settings settings{.geometry = geometry, .infer = options};
  Warnings warnings = image.state().warnings;
  default_spacing(state_->defaults, image, settings.geometry, warnings);
  const Image first = prepared(image, settings.geometry, steps);
  default_normalization(state_->defaults, first.dtype(), settings.infer, warnings);
  if (file.outputs.size() > 1 && options.output.empty()) {
    warnings.push_back(
        text("the model has {} outputs; the first, '{}', is used; choose with --output",
             file.outputs.size(), file.outputs.front()));
  }

  Image::State history = first.state();
  history.warnings = std::move(warnings);
  history.applied = describe_input(settings);
  Inference inference{.model = state_->file, .options = settings.infer};
  check_input_names(file, others);
  for (const ModelFile::Input& input : file.inputs) {
    const auto other = others.find(input.name);
    add_model_input(
        inference,
        other != others.end() ? prepared(other->second, settings.geometry, steps) : first, history);
  }
  if (options.tissue) inference.tissue = survey_tissue(history.picture, kUsualTissueThreshold);

  const ArrayPtr output = apply_network(inference);
  ArrayInfo info = output->info();
  if (!file.path.empty()) info.sources.push_back(file.path);
  if (inference.output() == file.outputs.front() && !options.saliency)
    name_classes(state_->defaults.settings.save.classes, options.argmax, info);
  const std::string line = text("{} weights={}", recipe_line(inference.options), state_->checksum);
  Image::State result = history.then(Picture(redescribe(output, std::move(info))), line).state();
  if (!output->info().labels && !options.saliency) result.scores = std::move(inference);
  return Image(std::make_shared<Image::State>(std::move(result)));
}

}  // namespace tilewise
