#include "api/recipe.hpp"
#include "api/state.hpp"
#include "backend/device.hpp"
#include "core/axes.hpp"
#include "core/fail.hpp"
#include "graph/lower.hpp"
#include "graph/onnx/read.hpp"
#include "io/codecs.hpp"
#include "io/source.hpp"
#include "transform/match.hpp"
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
    if (!options.normalize && options.mean.empty() && options.std.empty() && !is_float(dtype)) {
      warnings.push_back(
          text("the network gets raw {} values; pass --normalize if it was trained on others",
               name_of(dtype)));
    }
  }
}

void default_spacing(const ModelDefaults& defaults, const Image& image, Geometry& geometry) {
  const std::vector<double>& wanted = defaults.settings.geometry.mpp;
  if (wanted.empty() || !geometry.mpp.empty() || !geometry.scale.empty() || geometry.level) return;
  const std::vector<double> spacing = image.mpp();
  if (spacing.empty() || std::ranges::min(spacing) == 0) {
    fail(Fault::usage,
         "the model expects {} micrometres per pixel, and the image's spacing is unknown; give it "
         "with --source-mpp, or keep the image's size with --scale 1",
         join(wanted));
  }
  if (std::ranges::max(spacing) > kMostDefaultZoom * std::ranges::max(wanted)) {
    fail(Fault::usage,
         "the model expects {} micrometres per pixel, and the image says {}; correct it with "
         "--source-mpp, or confirm with --mpp",
         join(wanted), join(spacing));
  }
  geometry.mpp = wanted;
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
    if (!parameter.floats || parameter.integral) continue;
    parameter.floats.scan(
        [&](std::span<const float> some) { sum = crc32c_of(std::as_bytes(some), sum); });
  }
  return sum;
}

// The names are those of the model's own channels.
void name_classes(std::vector<std::string> names, bool argmax, ArrayInfo& info) {
  clean_names(names);
  if (argmax || (info.labels && info.channels == 1)) {
    if (names.size() == 1) names.insert(names.begin(), "background");
    info.class_names = std::move(names);
  } else {
    info.name_channels(names);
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

bool takes(const ModelFile& model, size_t input, int rank, int channels) try {
  check_input(model, input, rank, channels);
  return true;
} catch (const Error&) {
  return false;
}

bool takes(const ModelFile& model, size_t input, const ArrayInfo& info,
           const InferOptions& options) {
  return (info.rank == 3 || !options.planes) &&
         takes(model, input, options.planes ? 2 : info.rank, info.visible_channels());
}

// Of the axes that a shape without names could have, those that the model takes. If none or several
// suit it, the image stays as it is.
Image with_axes_for(const ModelFile& model, size_t input, const Image& image,
                    const InferOptions& options) {
  const ArrayInfo& info = image.state().picture.info();
  const bool is_settled = info.axes_from == AxesFrom::shape && takes(model, input, info, options);
  if (!image.state().with_axes || is_settled || info.shape().size() < 3) return image;
  const std::vector<std::string> choices =
      info.shape().size() == 3 ? std::vector<std::string>{"yxc", "cyx", "zyx"}
                               : std::vector<std::string>{"zyxc", "czyx", "zcyx", "bcyx", "byxc"};
  std::vector<Image> suited;
  for (const std::string& axes : choices) {
    if (!Axes::suit(axes, info.shape()) || (axes == "zcyx" && !options.planes)) continue;
    try {
      const Image named = image.state().with_axes(axes);
      if (takes(model, input, named.state().picture.info(), options)) suited.push_back(named);
    } catch (const Error&) {
      continue;  // The file's layout rules these out.
    }
  }
  return suited.size() == 1 ? suited.front() : image;
}

// NIfTI's fourth axis is time, and yet many data sets keep their modalities there.
void check_time_is_not_channels(const ModelFile& model, size_t input, const ArrayInfo& info) {
  const auto count = static_cast<int>(std::min(info.time.count, kMostChannels));
  if (info.channels > 1 || takes(model, input, info.rank, 1) ||
      !takes(model, input, info.rank, count))
    return;
  fail(Fault::usage,
       "{}: it takes {} channels, and the image has as many time points; if they are channels, "
       "give --axes c{}",
       model.name, count, info.axes());
}

// A model that has no use for the alpha still must not see what it hides.
Picture with_alpha_for(const ModelFile& model, size_t input, const Picture& picture,
                       const InferOptions& options) {
  ArrayInfo masked = picture.info();
  if (masked.alpha == Alpha::none || takes(model, input, masked, options)) return picture;
  masked.alpha = Alpha::mask;
  if (!takes(model, input, masked, options)) return picture;
  return picture.redescribed([](ArrayInfo& info) { info.alpha = Alpha::mask; });
}

// A further input, on the pixels of the image.
Image matched_input(const Image& other, const ArrayInfo& image, const std::string& name) {
  const Picture& picture = other.state().picture;
  return naming(text("--input {}", name), [&] {
    check_axes(picture.info());
    const Affine back = matching(image, picture.info());
    if (!lies_within(image, back, picture.info()))
      fail(Fault::usage, "it covers only a part of the image; crop the image to that");
    Image::State result = other.state();
    result.picture = matched(picture, image, back);
    result.time_point = {};
    return image_of(std::move(result));
  });
}

void add_history(const Image::State& other, size_t number, Image::State& result) {
  std::ranges::copy(other.warnings, std::back_inserter(result.warnings));
  if (other.recipe.empty()) result.recipe.clear();
  if (result.recipe.empty()) return;
  result.recipe.push_back(text("input {}", number));
  std::ranges::copy(other.recipe, std::back_inserter(result.recipe));
}

// What `Model::infer` is asked for, beside the images.
struct InferRequest {
  // `images` are the first and then the others, in the model's order.
  Image operator()(std::span<const Image> images) const;

  std::shared_ptr<const Model::State> model;
  Settings settings;
  Warnings warnings;
  size_t first_input = 0;  // That of the model's which the first image is.
};

Image InferRequest::operator()(std::span<const Image> images) const {
  const ModelFile& file = *model->file;
  const Image first = prepared(images.front(), settings.geometry, settings.steps);
  check_axes(first.state().picture.info());
  Image::State history = first.state();
  history.warnings = warnings;
  Settings used = settings;
  default_normalization(model->defaults, first.dtype(), used.infer, history.warnings);
  history.applied = describe_input(used);

  Inference inference{.model = model->file, .options = used.infer};
  Geometry onward = settings.geometry;
  const Image level = images.front().transform({.level = std::exchange(onward.level, {})});
  for (size_t i = 0, next = 1; i < file.inputs.size(); ++i) {
    Image input = first;
    if (i != first_input) {
      input =
          prepared(matched_input(images[next++], level.state().picture.info(), file.inputs[i].name),
                   onward, settings.steps);
      add_history(input.state(), i + 1, history);
    }
    inference.images.push_back(with_alpha_for(file, i, input.state().picture, used.infer));
  }
  inference.normalize_to(inference.input().extent);
  if (used.infer.tissue) inference.tissue = survey_tissue(history.picture, kUsualTissueThreshold);

  const ArrayPtr output = apply_network(inference);
  ArrayInfo info = output->info();
  if (!file.path.empty()) info.sources.push_back(file.path);
  if (inference.output() == file.outputs.front() && !used.infer.saliency)
    name_classes(model->defaults.settings.save.classes, used.infer.argmax, info);
  const std::string line = text("{} weights={}", recipe_line(inference.options), model->checksum);
  Image::State result = history.then(Picture(redescribe(output, std::move(info))), line).state();
  if (!output->info().labels && !used.infer.saliency) result.scores = std::move(inference);
  return image_of(std::move(result));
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
  check_input_names(file, others);
  InferRequest request{
      state_, {.geometry = geometry, .steps = steps, .infer = options}, image.state().warnings};
  std::vector<Image> images = {image};
  for (size_t i = 0; i < file.inputs.size(); ++i) {
    const auto other = others.find(file.inputs[i].name);
    if (other == others.end()) request.first_input = i;
    const Image named =
        with_axes_for(file, i, other != others.end() ? other->second : image, options);
    check_time_is_not_channels(file, i, named.state().picture.info());
    (other != others.end() ? images.emplace_back(named) : images.front()) = named;
  }
  default_spacing(state_->defaults, images.front(), request.settings.geometry);
  if (file.outputs.size() > 1 && options.output.empty()) {
    request.warnings.push_back(
        text("the model has {} outputs; the first, '{}', is used; choose with --output",
             file.outputs.size(), file.outputs.front()));
  }
  return for_each_time(std::move(images), std::move(request));
}

}  // namespace tilewise
