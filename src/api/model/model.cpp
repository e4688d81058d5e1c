#include <ranges>

#include "api/fingerprint.hpp"
#include "api/model/model_inputs.hpp"
#include "api/model/processing.hpp"
#include "array/validity.hpp"
#include "backend/device.hpp"
#include "base/parse.hpp"
#include "io/codecs/codecs.hpp"
#include "io/open.hpp"
#include "transform/colour/colour.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/geometry/orientation.hpp"
#include "transform/steps/arguments.hpp"

namespace tilewise {
namespace {

// A larger zoom means that the file states a print resolution, not a real spacing.
constexpr double kMostDefaultZoom = 16;

AxisOrder orientation_for(const InferOptions& options, const ArrayInfo& info) {
  const bool stays = options.orientation.empty() || options.orientation == "none";
  return stays ? AxisOrder{} : AxisOrder::to_orientation(info, options.orientation);
}

// A model that runs on each plane states no spacing along z.
void default_spacing(const ModelDescription& stated, const Image& image, Settings& settings) {
  Geometry& geometry = settings.geometry;
  if (!geometry.mpp.empty() || !geometry.scale.empty() || geometry.level ||
      std::ranges::count(settings.steps, "scale", &Step::name) > 0)
    return;
  const LazyImage& lazy_image = image.state().lazy;
  const AxisOrder orient = orientation_for(settings.infer, lazy_image.info());
  const auto for_image = [&](std::vector<double> values, double depth) {
    if (settings.infer.planes && values.size() < kAxes.size())
      values = {values.front(), values.back(), depth};
    return orient.inverse().permuted(values);
  };
  const auto is_scale = [](const LazyImage::AppliedStep& own) { return own.step.name == "scale"; };
  if (!stated.scale.empty() && std::ranges::none_of(lazy_image.history(), is_scale))
    geometry.scale = for_image(stated.scale, 1);
  if (stated.mpp.empty()) return;
  std::vector<double> spacing = orient.permuted(image.mpp());
  if (settings.infer.planes && !spacing.empty()) spacing.resize(2);
  if (spacing.empty() || std::ranges::min(spacing) == 0) {
    throw UsageError(
        "the model expects {} micrometres per pixel, and the image's spacing is unknown",
        join(stated.mpp))
        .with_hint("give it with {}, or keep the image's size with {}", option("source-mpp"),
                   option("scale", "1"));
  }
  if (std::ranges::max(spacing) > kMostDefaultZoom * std::ranges::max(stated.mpp)) {
    throw UsageError("the model expects {} micrometres per pixel, and the image says {}",
                     join(stated.mpp), join(spacing))
        .with_hint("correct it with {}, or confirm with {}", option("source-mpp"), option("mpp"));
  }
  if (settings.infer.planes) {
    geometry.scale =
        for_image({spacing[0] / stated.mpp.front(), spacing[1] / stated.mpp.back()}, 1);
  } else {
    geometry.mpp = for_image(stated.mpp, 0);
  }
}

void default_options(const ModelDescription& stated, InferOptions& options) {
  if (options.orientation.empty()) options.orientation = stated.orientation;
  if (!options.window.empty() || options.whole || options.saliency) return;
  options.whole = stated.windows.whole;
  if (!options.overlap) options.overlap = stated.windows.overlap;
  if (!options.blend) options.blend = stated.windows.blend;
}

// The model's method holds unless the options ask for something else, and its arguments are the
// defaults of the same method. StarDist's outputs are decoded together.
void default_objects(const ModelPackage& model, InferOptions& options) {
  const std::optional<Step>& stated = model.description.objects;
  std::optional<Step>& method = options.objects;
  const bool wants_fields = options.activation || options.argmax || options.threshold ||
                            options.saliency || !options.output.empty();
  if (!method && !wants_fields) method = stated;
  if (method && method->name == "none") method.reset();
  if (!method) return;
  if (stated && stated->name == method->name)
    method->arguments.insert(stated->arguments.begin(), stated->arguments.end());
  if (method->name == "stardist" && options.output.empty())
    options.output = join(model.file->outputs);
}

// The file's date cannot identify the model, which may have been loaded before the file changed.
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

// A package may call a tensor by another name than its ONNX file does, and either will do.
void use_onnx_names(const ModelPackage& model, std::string& outputs,
                    std::map<std::string, Image>& inputs) {
  const auto& [file, stated] = model;
  std::vector<std::string_view> names = split(outputs, ',');
  for (std::string_view& name : names) {
    const auto own = std::ranges::find(stated.outputs, name, &ModelDescription::Output::name);
    if (own != stated.outputs.end()) name = file->outputs[own - stated.outputs.begin()];
  }
  outputs = join(names);
  std::map<std::string, Image> renamed;
  for (const auto& [name, image] : inputs) {
    const auto own = std::ranges::find(stated.inputs, name, &ModelDescription::Input::name);
    renamed.emplace(
        own != stated.inputs.end() ? file->inputs[own - stated.inputs.begin()].name : name, image);
  }
  inputs = std::move(renamed);
}

void check_input_names(const ModelFile& model, const std::map<std::string, Image>& others) {
  const auto names = model.inputs | std::views::transform(&ModelFile::Input::name);
  for (const auto& [name, other] : others) {
    if (std::ranges::count(names, name) == 0)
      throw UsageError(option("input", name), "the model's inputs are {}", join(names, ", "));
  }
  if (others.size() + 1 != names.size()) {
    throw UsageError(model.name, "the model's inputs are {}", join(names, ", "))
        .with_hint("give all but one with {}", option("input", "NAME=FILE"));
  }
}

Image prepared(const Image& image, const Geometry& geometry, const std::vector<Step>& steps) {
  Image result = image.transform(geometry);
  for (const Step& step : steps) result = result.apply(step);
  return result;
}

void add_history(const Image::State& other, size_t number, Image::State& result) {
  std::ranges::copy(other.warnings, std::back_inserter(result.warnings));
  if (other.fingerprint.empty()) result.fingerprint.clear();
  if (result.fingerprint.empty()) return;
  result.fingerprint.push_back(text("input {}", number));
  std::ranges::copy(other.fingerprint, std::back_inserter(result.fingerprint));
}

// What `Model::infer` is asked for, beside the images.
struct InferRequest {
  // `images` are the first and then the others, in the model's order.
  Image operator()(std::span<const Image> images) const;
  // Returns the model's inputs, and sets the history of its result.
  std::vector<LazyImage> inputs(std::span<const Image> images,
                                std::optional<Image::State>& history) const;

  Model model;
  std::shared_ptr<const ModelFile> file;  // The model's, with the axes that the options give it.
  Settings settings;
  size_t first_input = 0;  // The model's input that the first image feeds.
};

// A model at one time point. Images are oriented, preprocessed and put in the order of the model's
// axes, and the result takes the same way back.
class ModelRun {
 public:
  ModelRun(const InferRequest& request, const std::vector<LazyImage>& images)
      : request_(request),
        stated_(request.model.state().description),
        orient_(orientation_for(request.settings.infer, images.front().info())),
        order_(AxisOrder::of_letters(request.file->inputs.front().axes)),
        inference_{.model = request.file,
                   .options = request.settings.infer,
                   .warm = request.model.state().warm} {
    const InferOptions& options = inference_.options;
    for (size_t i = 0; i < images.size(); ++i)
      references_.emplace(stated_.inputs[i].name,
                          orient_(with_alpha_for(*request.file, i, images[i], options)));
    for (size_t i = 0; i < images.size(); ++i) add_input(i);
    if (options.tissue)
      inference_.tissue =
          tissue_statistic(order_(references_.at(stated_.inputs[request.first_input].name)),
                           kDefaultTissueThreshold);
    inference_.normalize_to(inference_.input().extent);
    settle_windows();
    after_ = resolve_postprocessing(stated_, inference_);
  }

  Image result(Image::State history) {
    const ArrayPtr output = apply_network(inference_);
    const LazyImage scores =
        order_.inverse()(LazyImage(with_info(output, described(output->info()))));
    const LazyImage processed = with_last_type(
        apply_processing(after_, scores, references_, nullptr, inference_.options.planes));
    history.applied = applied();
    if (const auto& extent = inference_.padded) {
      const std::vector<Index> sides(extent->rbegin(), extent->rbegin() + inference_.rank());
      history.padded = orient_.inverse().permuted(order_.inverse().permuted(sides));
    }
    Image::State result = history.with_values(orient_.inverse()(processed), history_line()).state();
    if (order_ == AxisOrder{} && orient_ == AxisOrder{}) result.network = facts_of(output->info());
    if (after_.empty() && !output->info().labels && !inference_.options.saliency) {
      result.labels = [inference = inference_, order = order_.inverse(),
                       orient = orient_.inverse()](std::optional<double> threshold) {
        Inference own = inference;
        own.options.argmax = !threshold;
        own.options.threshold = threshold;
        return orient(order(LazyImage(apply_network(own)))).array();
      };
    }
    return image_of(std::move(result));
  }

  const Inference& inference() const { return inference_; }

 private:
  std::shared_ptr<objects::NetworkFacts> facts_of(const ArrayInfo& output) const {
    const ArrayInfo& input = inference_.input();
    const Affine to_input = input.position.to_source().inverse().value_or(Affine{}).compose(
        output.position.to_source());
    return std::make_shared<objects::NetworkFacts>(input, to_input, [inference = inference_] {
      return inference.outputs().size() > 1 ? inference.output_channels() : std::vector<int>();
    });
  }

  void add_input(size_t i) {
    const ModelFile& file = *request_.file;
    const InferOptions& options = inference_.options;
    const LazyImage& image = references_.at(stated_.inputs[i].name);
    const Preprocessing& own =
        before_.emplace_back(stated_.file, stated_.inputs[i], file.inputs[i], options, image);
    if (AxisOrder::of_letters(file.inputs[i].axes) != order_)
      throw InputError(file.name, "its inputs have their spatial axes in different orders");
    const LazyImage processed =
        apply_processing(own.steps, image, references_, &image, options.planes);
    inference_.images.push_back(order_(with_alpha_for(file, i, processed, options)));
    inference_.scalings.push_back(own.scaling);
    if (!inference_.refusal) inference_.refusal = own.refusal;
  }

  void settle_windows() {
    InferOptions& options = inference_.options;
    inference_.is_window_from_model = options.window.empty() && !options.whole &&
                                      !options.saliency && !stated_.windows.window.empty();
    options.window =
        order_.permuted(inference_.is_window_from_model ? stated_.windows.window : options.window);
    if (std::ssize(stated_.size) != inference_.rank()) return;
    std::ranges::copy(order_.permuted(stated_.size),
                      inference_.metadata_extent.emplace(Extent{1, 1, 1}).rbegin());
  }

  ArrayInfo described(ArrayInfo info) const {
    std::ranges::copy(stated_.sources, std::back_inserter(info.sources));
    if (inference_.options.saliency) return info;
    const std::vector<std::string> outputs = inference_.outputs();
    const std::vector<int> counts =
        outputs.size() > 1 ? inference_.output_channels() : std::vector<int>{};
    const std::vector<std::string>& all = request_.file->outputs;
    std::vector<std::string> names;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& own = stated_.outputs[std::ranges::find(all, outputs[i]) - all.begin()].classes;
      if (counts.empty() || std::ssize(own) == counts[i]) {
        names.insert(names.end(), own.begin(), own.end());
        continue;
      }
      for (int c = 0; c < counts[i]; ++c)
        names.push_back(counts[i] > 1 ? text("{} {}", outputs[i], c) : outputs[i]);
    }
    name_classes(std::move(names), inference_.options.argmax, info);
    return info;
  }

  // Postprocessing computes in float, so a final ensure_dtype becomes a conversion here.
  LazyImage with_last_type(const LazyImage& lazy_image) const {
    if (after_.empty() || after_.back().name != "ensure_dtype" ||
        after_.back().arguments.contains("channels"))
      return lazy_image;
    if (declares_invalid(lazy_image.info())) return lazy_image;
    const std::string name = StepValues(after_.back()).string("dtype", "");
    return LazyImage(
        converted(lazy_image.array(),
                  name == "bool" ? DType::u8 : parse_choice<DType>(name, kPixelTypeNames)));
  }

  OptionValues applied() const {
    const InferOptions& options = inference_.options;
    const Geometry& geometry = request_.settings.geometry;
    const auto& [steps, scaling, refusal] = before_[request_.first_input];
    const bool is_sigmoid = options.activation == OutputActivation::sigmoid;
    OptionValues all = {
        {"model-axes", order_ != AxisOrder{} ? request_.file->inputs.front().axes : ""},
        {"orientation", options.orientation},
        {"preprocess", steps_as_text(steps)},
        {"normalize", steps.empty() || scaling.normalize.mode != Normalization::Mode::none
                          ? to_text(scaling.normalize)
                          : ""},
        {"mean", join(scaling.mean)},
        {"std", join(scaling.std)},
        {"mpp", join(geometry.mpp)},
        {"scale", stated_.scale.empty() && stated_.mpp.empty() ? "" : join(geometry.scale)},
        {"window", join(order_.inverse().permuted(options.window))},
        {"overlap", options.overlap && !options.window.empty() ? text("{}", *options.overlap) : ""},
        {"blend", options.blend == Blend::gaussian && !options.window.empty() ? "gaussian" : ""},
        {"output", request_.file->outputs.size() > 1 ? join(inference_.outputs()) : ""},
        {"activation",
         options.activation > OutputActivation::none ? (is_sigmoid ? "sigmoid" : "softmax") : ""},
        {"threshold", options.threshold && !request_.settings.infer.threshold
                          ? text("{}", *options.threshold)
                          : ""},
        {"postprocess", steps_as_text(after_)},
        {"objects", options.objects ? to_text(*options.objects) : ""},
        {"precision",
         options.precision != Precision::fp32 ? std::string(name_of(options.precision)) : ""}};
    std::erase_if(all, [](const auto& entry) { return entry.second.empty(); });
    return all;
  }

  std::string history_line() const {
    InferOptions options = inference_.options;
    const auto& [how, mean, deviation] = inference_.scalings[request_.first_input];
    std::tie(options.normalize, options.mean, options.std) = std::tie(how, mean, deviation);
    std::string line =
        text("{} weights={}", fingerprint_line(options), request_.model.state().checksum);
    for (const Preprocessing& input : before_) {
      if (!input.steps.empty()) line += " before " + steps_as_text(input.steps);
    }
    return after_.empty() ? line : line + " after " + steps_as_text(after_);
  }

  const InferRequest& request_;
  const ModelDescription& stated_;
  AxisOrder orient_;
  AxisOrder order_;
  Inference inference_;
  References references_;
  std::vector<Preprocessing> before_;
  std::vector<Step> after_;
};

std::vector<LazyImage> InferRequest::inputs(std::span<const Image> images,
                                            std::optional<Image::State>& history) const {
  const Image first = prepared(images.front(), settings.geometry, settings.steps);
  check_axes(first.state().lazy.info());
  history = first.state();
  Geometry onward = settings.geometry;
  const Image level = images.front().transform({.level = std::exchange(onward.level, {})});
  std::vector<LazyImage> all;
  for (size_t i = 0, next = 1; i < file->inputs.size(); ++i) {
    Image input = first;
    if (i != first_input) {
      input =
          prepared(matched_input(images[next++], level.state().lazy.info(), file->inputs[i].name),
                   onward, settings.steps);
      add_history(input.state(), i + 1, *history);
    }
    all.push_back(input.state().lazy);
  }
  return all;
}

Image InferRequest::operator()(std::span<const Image> images) const {
  std::optional<Image::State> history;
  ModelRun run(*this, inputs(images, history));
  const Image fields = run.result(std::move(history).value());
  return settings.infer.objects ? fields.objects(*settings.infer.objects) : fields;
}

std::shared_ptr<const ModelFile> with_axes(const std::shared_ptr<const ModelFile>& file,
                                           const std::string& axes) {
  if (axes.empty()) return file;
  const auto both =
      std::make_shared<std::pair<std::shared_ptr<const ModelFile>, ModelFile>>(file, *file);
  for (ModelFile::Input& input : both->second.inputs) {
    with_error_context(option("model-axes"), [&] { check_model_axes(axes, input.shape); });
    input.axes = axes;
  }
  return {both, &both->second};
}

// Returns the request, and the images that it is to be called with.
std::pair<InferRequest, std::vector<Image>> request_for(
    const Model& model, const Image& image, const Settings& settings,
    const std::map<std::string, Image>& others) {
  const Model::State& state = model.state();
  const InferOptions& options = settings.infer;
  InferRequest request{model, with_axes(state.file, options.model_axes), settings};
  const ModelFile& file = *request.file;
  std::map<std::string, Image> given = others;
  use_onnx_names(state, request.settings.infer.output, given);
  check_input_names(file, given);
  std::vector<Image> images = {image};
  for (size_t i = 0; i < file.inputs.size(); ++i) {
    const auto other = given.find(file.inputs[i].name);
    if (other == given.end()) request.first_input = i;
    const Image named =
        with_axes_for(file, i, other != given.end() ? other->second : image, options);
    check_time_is_not_channels(file, i, named.state().lazy.info());
    (other != given.end() ? images.emplace_back(named) : images.front()) = named;
  }
  default_options(state.description, request.settings.infer);
  default_objects(state, request.settings.infer);
  default_spacing(state.description, images.front(), request.settings);
  return {std::move(request), std::move(images)};
}

}  // namespace

Inference prepare_inference(const Model& model, const Image& image, const Settings& settings) {
  const auto [request, images] = request_for(model, image, settings, {});
  std::optional<Image::State> history;
  return ModelRun(request, request.inputs(images, history)).inference();
}

Model Model::load(const std::filesystem::path& path) {
  ModelPackage package = ModelPackage::read(path);
  const std::uint32_t checksum = checksum_of(*package.file);
  return Model(std::make_shared<State>(std::move(package), checksum));
}

Image Model::infer(const Image& image, const InferOptions& options, const Geometry& geometry,
                   const std::vector<Step>& steps,
                   const std::map<std::string, Image>& others) const {
  auto [request, images] =
      request_for(*this, image, {.geometry = geometry, .steps = steps, .infer = options}, others);
  return for_each_time(std::move(images), std::move(request));
}

}  // namespace tilewise
