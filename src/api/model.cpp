#include "api/recipe.hpp"
#include "api/state.hpp"
#include "core/fail.hpp"
#include "graph/onnx/read.hpp"
#include "io/codecs.hpp"
#include "io/source.hpp"
#include "stream/network_array.hpp"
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

}  // namespace

Model Model::load(const std::filesystem::path& path) {
  const auto file = std::make_shared<const ModelFile>(read_onnx(path));
  return Model(std::make_shared<State>(file, std::filesystem::absolute(path),
                                       read_defaults(*file, path), checksum_of(*file)));
}

Image Model::infer(const Image& image, const InferOptions& options, const Geometry& geometry,
                   const std::vector<Step>& steps) const {
  Settings settings{.geometry = geometry, .infer = options};
  Warnings warnings = image.state().warnings;
  default_spacing(state_->defaults, image, settings.geometry, warnings);
  Image prepared = image.transform(settings.geometry);
  for (const Step& step : steps) prepared = prepared.apply(step);
  default_normalization(state_->defaults, prepared.dtype(), settings.infer, warnings);
  if (const auto& outputs = state_->file->outputs; outputs.size() > 1 && options.output.empty()) {
    warnings.push_back(
        text("the model has {} outputs; the first, '{}', is used; choose with --output",
             outputs.size(), outputs.front()));
  }

  const InferOptions& how = settings.infer;
  const Picture& picture = prepared.state().picture;
  const ArrayPtr input = normalize(picture.array(), picture,
                                   how.normalize.value_or(Normalization{}), how.mean, how.std);
  const ArrayPtr output = apply_network(state_->file, input, how);
  ArrayInfo info = output->info();
  if (!state_->path.empty()) info.sources.push_back(state_->path);
  if (options.output.empty() || options.output == state_->file->outputs.front())
    name_classes(state_->defaults.settings.save.classes, how.argmax, info);
  Image::State result = prepared.state()
                            .then(Picture(redescribe(output, std::move(info))),
                                  text("{} weights={}", recipe_line(how), state_->checksum))
                            .state();
  result.warnings = std::move(warnings);
  result.applied = describe_input(settings);
  if (!output->info().labels) result.scores = {state_->file, input, how};
  return Image(std::make_shared<Image::State>(std::move(result)));
}

}  // namespace tilewise
