#include "api/model/description.hpp"

#include "api/option_table.hpp"
#include "base/parse.hpp"
#include "transform/steps/bioimageio_steps.hpp"

namespace tilewise {
namespace {

constexpr std::string_view kPrefix = "tilewise.";

// A key that ends in a tensor's name applies to that tensor, and overrides the plain key.
class Metadata {
 public:
  Metadata(const ModelFile& model, std::string tensor)
      : model_(model), tensor_(std::move(tensor)) {}

  std::optional<std::string> operator[](std::string_view key) const {
    for (const std::string& name :
         {text("{}{}.{}", kPrefix, key, tensor_), text("{}{}", kPrefix, key)}) {
      if (const auto found = model_.metadata.find(name); found != model_.metadata.end())
        return found->second;
    }
    return std::nullopt;
  }

  // Parses the keys that hold the values of the options of the same names.
  Settings flags(std::initializer_list<std::string_view> keys) const {
    Settings settings;
    for (const std::string_view key : keys) {
      if (const auto value = (*this)[key]) find_option(key).set(settings, *value);
    }
    return settings;
  }

  std::vector<Step> steps(std::string_view key) const {
    std::vector<Step> found;
    const std::string all = (*this)[key].value_or("");
    for (const std::string_view word : split(all, ' ')) {
      if (word.empty()) continue;
      check_step(found.emplace_back(parse_step(word)));
      if (find_step(found.back().name).effect == StepKind::Effect::geometric)
        throw UsageError(key, "its step {} moves pixels", found.back().name);
    }
    return found;
  }

 private:
  const ModelFile& model_;
  std::string tensor_;
};

void read_input(const Metadata& keys, const ModelFile::Input& tensor,
                ModelDescription::Input& input) {
  input.axes = keys["axes"].value_or("");
  if (!input.axes.empty()) check_model_axes(input.axes, tensor.shape);
  if (const auto name = keys["dtype"])
    input.dtype =
        with_error_context("dtype", [&] { return parse_choice<DType>(*name, kPixelTypeNames); });
  input.steps = keys.steps("preprocess");
  try {
    const InferOptions own = keys.flags({"normalize", "mean", "std"}).infer;
    if (own.normalize || !own.mean.empty() || !own.std.empty() ||
        std::ranges::any_of(input.steps, normalises))
      input.scaling = {own.normalize.value_or(Normalization{}), own.mean, own.std};
  } catch (const Error& error) {
    input.problem = error.what();
  }
}

// `last` is the node that computes the output. If it is the stated activation, that is not applied
// again.
void read_output(const Metadata& keys, const ModelFile::Node* last,
                 ModelDescription::Output& output) {
  const Settings own = keys.flags({"activation", "classes"});
  output.classes = own.save.classes;
  output.steps = keys.steps("postprocess");
  if (own.infer.activation > OutputActivation::none)
    output.steps.insert(
        output.steps.begin(),
        Step{own.infer.activation == OutputActivation::sigmoid ? "sigmoid" : "softmax"});
  if (last != nullptr && !output.steps.empty() &&
      output.steps.front().name == lower_case(last->type))
    output.steps.erase(output.steps.begin());
}

}  // namespace

void read_metadata(const ModelFile& model, ModelDescription& description) try {
  const Metadata keys(model, "");
  if (const std::string version = keys["version"].value_or("1"); version != "1" && version != "2")
    throw UsageError("it has version {}, which needs a newer tilewise", version);
  const Settings own =
      keys.flags({"mpp", "scale", "orientation", "window", "overlap", "blend", "objects"});
  description.objects = own.infer.objects;
  description.mpp = own.geometry.mpp;
  description.scale = own.geometry.scale;
  description.orientation = own.infer.orientation;
  description.windows = own.infer;
  description.file = model.name;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    ModelDescription::Input& input = description.inputs[i];
    read_input({model, model.inputs[i].name}, model.inputs[i], input);
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    read_output({model, model.outputs[i]}, model.producer_of(model.outputs[i]),
                description.outputs[i]);
    if (i > 0 && !model.metadata.contains(text("{}classes.{}", kPrefix, model.outputs[i])))
      description.outputs[i].classes.clear();
  }
} catch (const Error& error) {
  if (error.kind() != ErrorKind::usage) throw;
  throw InputError(model.name, "its metadata cannot be followed: {}", error.message());
}

bool has_own_description(const ModelFile& model) {
  return std::ranges::any_of(model.metadata, [](const auto& entry) {
    return entry.first.starts_with(kPrefix) && entry.first != "tilewise.version" &&
           !entry.first.starts_with("tilewise.classes");
  });
}

bool normalises(const Step& step) {
  return step.name == "normalize" || find_operation(step.name) != nullptr;
}

void check_model_axes(std::string_view axes, std::span<const Index> shape) {
  const auto count = [&](char letter) { return std::ranges::count(axes, letter); };
  const bool is_valid = axes.find_first_not_of("bczyx") == std::string::npos && count('y') == 1 &&
                        count('x') == 1 && count('z') <= 1 && count('c') <= 1;
  if (is_valid && (shape.empty() || shape.size() == axes.size())) return;
  throw UsageError("the axes {} do not suit the model's input", axes)
      .with_hint("give a letter for each of its axes: y, x, and perhaps z, c, or b for the batch");
}

}  // namespace tilewise
