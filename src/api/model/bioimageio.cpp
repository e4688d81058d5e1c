#include "api/model/bioimageio.hpp"

#include "base/parse.hpp"
#include "base/units.hpp"
#include "objects/methods/methods.hpp"
#include "platform/file.hpp"
#include "transform/steps/bioimageio_steps.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr Index kLargestDescription = kMiB;

// A key's value, or a null node if the key or the map is missing.
YAML::Node child(const YAML::Node& map, const char* key) {
  return map.IsMap() && map[key] ? map[key] : YAML::Node();
}

std::string word(const YAML::Node& node) { return node.IsScalar() ? node.Scalar() : ""; }

std::vector<YAML::Node> items(const YAML::Node& node) {
  return node.IsSequence() ? std::vector<YAML::Node>(node.begin(), node.end())
                           : std::vector<YAML::Node>();
}

struct TensorAxis {
  std::string id;
  char letter = 'b';
  Index size = 0;  // If it is fixed.
  double micrometres = 0;
};
using TensorAxes = std::vector<TensorAxis>;

// Format 0.4 has a letter for each axis, and a list of their sizes.
TensorAxes read_lettered_axes(const YAML::Node& tensor) {
  const std::vector<YAML::Node> sizes = items(child(tensor, "shape"));
  TensorAxes axes;
  for (const char letter : word(child(tensor, "axes"))) {
    const Index size = axes.size() < sizes.size() ? sizes[axes.size()].as<Index>() : 0;
    axes.push_back({{letter}, letter == 'i' || letter == 't' ? 'b' : letter, size});
  }
  return axes;
}

TensorAxes read_axes(const YAML::Node& tensor) {
  if (child(tensor, "axes").IsScalar()) return read_lettered_axes(tensor);
  TensorAxes axes;
  for (const YAML::Node& axis : items(child(tensor, "axes"))) {
    const std::string type = word(child(axis, "type"));
    const std::string id = word(child(axis, "id"));
    TensorAxis& own = axes.emplace_back(!id.empty() ? id : type == "space" ? "x" : type);
    own.letter = type == "channel" ? 'c' : type == "space" ? '?' : 'b';
    if (type == "space" && (own.id == "x" || own.id == "y" || own.id == "z"))
      own.letter = own.id[0];
    own.size = child(axis, "size").as<Index>(0);
    own.micrometres =
        micrometres_in(word(child(axis, "unit"))) * child(axis, "scale").as<double>(1);
  }
  // Spatial axes of other names go in the usual order.
  for (const char letter : {'x', 'y', 'z'}) {
    const auto last = std::ranges::find(axes.rbegin(), axes.rend(), '?', &TensorAxis::letter);
    if (last != axes.rend() && std::ranges::count(axes, letter, &TensorAxis::letter) == 0)
      last->letter = letter;
  }
  return axes;
}

std::string letters_of(const YAML::Node& ids, const TensorAxes& axes) {
  std::vector<std::string> names;
  for (const char letter : word(ids)) names.emplace_back(1, letter);
  for (const YAML::Node& id : items(ids)) names.push_back(word(id));
  std::string letters;
  for (const std::string& name : names) {
    const auto axis = std::ranges::find(axes, name, &TensorAxis::id);
    letters += axis != axes.end() ? std::string{axis->letter} : name.substr(0, 1);
  }
  std::erase(letters, 'b');
  return letters;
}

// Returns nothing for an operation that changes no value.
std::optional<Step> read_operation(const YAML::Node& entry, const TensorAxes& axes) {
  Step step{word(child(entry, "id")) + word(child(entry, "name"))};  // Format 0.5, or 0.4.
  const YAML::Node given = child(entry, "kwargs");
  if (step.name == "ensure_dtype" && word(child(given, "dtype")).starts_with("float"))
    return std::nullopt;
  if (step.name == "zero_mean_unit_variance" && !child(given, "mean").IsNull())
    step.name = "fixed_" + step.name;
  const StepKind* kind = find_operation(step.name);
  if (kind == nullptr) throw UsageError("its operation '{}' is not supported", step.name);
  for (const Parameter& parameter : kind->parameters) {
    const std::string key(parameter.name);
    const YAML::Node value = child(given, key.c_str());
    if (value.IsNull()) continue;
    if (key == "axes") {
      step.arguments.emplace(key, letters_of(value, axes));
    } else if (key == "axis") {
      step.arguments.emplace(key, letters_of(YAML::Node(std::vector{word(value)}), axes));
    } else if (parameter.form == Parameter::Form::word) {
      step.arguments.emplace(key, word(value));
    } else {
      step.arguments.emplace(key, value.IsSequence() ? value.as<std::vector<double>>()
                                                     : std::vector{value.as<double>()});
    }
  }
  const std::string across = word(child(given, "axis"));
  if (step.name == "softmax" && !across.empty() &&
      letters_of(YAML::Node(std::vector{across}), axes) != "c")
    throw UsageError("its softmax is along {}, and only one along the channels is supported",
                     across);
  check_step(step);
  return step;
}

// Returns the reason if the operations cannot be applied, and otherwise an empty string.
std::string read_operations(const std::vector<YAML::Node>& list, const TensorAxes& axes,
                            std::vector<Step>& steps) try {
  std::vector<Step> all;
  for (const YAML::Node& entry : list) {
    if (std::optional<Step> step = read_operation(entry, axes)) all.push_back(std::move(*step));
  }
  steps = std::move(all);
  return {};
} catch (const std::runtime_error& error) {  // Ours, or YAML's.
  return error.what();
}

// Returns a member of each spatial axis, x first, or nothing unless all have it.
template <class T>
std::vector<T> along_space(const TensorAxes& axes, T TensorAxis::* member) {
  std::vector<T> values;
  for (const char letter : {'x', 'y', 'z'}) {
    const auto axis = std::ranges::find(axes, letter, &TensorAxis::letter);
    if (axis == axes.end()) continue;
    if ((*axis).*member <= 0) return {};
    values.push_back((*axis).*member);
  }
  return values;
}

void take_name(const YAML::Node& tensor, std::string& name) {
  const std::string id =
      word(child(tensor, "id")) + word(child(tensor, "name"));  // Format 0.5, or 0.4.
  if (!id.empty()) name = id;
}

void describe_input(const YAML::Node& tensor, const ModelFile::Input& own,
                    ModelDescription::Input& input) {
  const TensorAxes axes = read_axes(tensor);
  take_name(tensor, input.name);
  for (const TensorAxis& axis : axes) {
    input.axes += axis.letter;
    if (axis.letter == 'b' && axis.size > 1 && &axis != axes.data())
      throw UsageError("its axis '{}' is neither space nor channels, and is {} long", axis.id,
                       axis.size);
  }
  if (!axes.empty()) check_model_axes(input.axes, own.shape);
  input.scaling.emplace();
  input.problem = read_operations(items(child(tensor, "preprocessing")), axes, input.steps);
}

// Returns nothing unless the operation finds objects. Per-axis values are reversed, to put x first.
std::optional<Step> read_object_method(const YAML::Node& entry) {
  constexpr std::pair<const char*, const char*> kArguments[] = {
      {"prob_threshold", "threshold"},
      {"nms_threshold", "nms"},
      {"grid", "grid"},
      {"b", "border"},
      {"n_rays", "rays"},
      {"cellprob_threshold", "threshold"},
      {"flow_threshold", "flow_threshold"},
      {"min_size", "min_size"}};
  const std::string id = word(child(entry, "id"));
  if (id != "stardist_postprocessing" && id != "cellpose_flow_dynamics") return std::nullopt;
  Step method{id.substr(0, id.find('_'))};
  for (const auto& [theirs, ours] : kArguments) {
    const YAML::Node value = child(child(entry, "kwargs"), theirs);
    if (value.IsNull()) continue;
    const auto numbers =
        value.IsSequence()
            ? value.as<std::vector<double>>()
            : std::vector{std::max(value.as<double>(),
                                   theirs == std::string_view("min_size") ? 0 : -HUGE_VAL)};
    method.arguments.emplace(ours, std::vector(numbers.rbegin(), numbers.rend()));
  }
  objects::check_method(method);
  return method;
}

// What follows a method that finds objects only sets the labels' type.
void describe_output(const YAML::Node& tensor, ModelDescription::Output& output,
                     std::optional<Step>& method) {
  std::vector<YAML::Node> operations;
  for (const YAML::Node& entry : items(child(tensor, "postprocessing"))) {
    if (std::optional<Step> found = read_object_method(entry)) {
      method = std::move(found);
      break;
    }
    operations.push_back(entry);
  }
  output.problem = read_operations(operations, read_axes(tensor), output.steps);
  if (!output.classes.empty()) return;
  for (const YAML::Node& axis : items(child(tensor, "axes"))) {
    for (const YAML::Node& name : items(child(axis, "channel_names")))
      output.classes.push_back(word(name));
  }
}

}  // namespace

std::optional<fs::path> BioimageioFile::find_in(const fs::path& folder) {
  for (const char* name : {"bioimageio.yaml", "rdf.yaml"}) {
    if (std::error_code ignored; fs::exists(folder / name, ignored)) return folder / name;
  }
  return std::nullopt;
}

BioimageioFile::BioimageioFile(const fs::path& path, std::string name) : name_(std::move(name)) {
  const File file = File::open(path);
  if (file.size() > kLargestDescription)
    throw InputError(name_, "the description is over {}, which is the limit",
                     format_bytes(kLargestDescription));
  std::string content(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(content)));
  try {
    root_ = YAML::Load(content);
  } catch (const YAML::Exception& error) {
    throw InputError(name_, "{}", error.what());
  }
}

std::vector<BioimageioFile::FileEntry> BioimageioFile::weights() const {
  const YAML::Node onnx = child(child(root_, "weights"), "onnx");
  std::vector<FileEntry> parts;
  for (const YAML::Node& file : {onnx, child(onnx, "external_data")}) {
    if (const std::string source = word(child(file, "source")); !source.empty())
      parts.push_back({source, lower_case(word(child(file, "sha256")))});
  }
  return parts;
}

// Tensors are matched by position, as the ONNX file's names are seldom the description's.
void BioimageioFile::describe(const ModelFile& model, ModelDescription& description) const try {
  const std::vector<YAML::Node> inputs = items(child(root_, "inputs"));
  const std::vector<YAML::Node> outputs = items(child(root_, "outputs"));
  if (inputs.size() != model.inputs.size() || outputs.size() > model.outputs.size()) {
    throw UsageError("it has {} inputs and {} outputs, and its weights have {} and {}",
                     inputs.size(), outputs.size(), model.inputs.size(), model.outputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    describe_input(inputs[i], model.inputs[i], description.inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) {
    take_name(outputs[i], description.outputs[i].name);
    describe_output(outputs[i], description.outputs[i], description.objects);
  }
  description.file = name_;
  const TensorAxes axes = read_axes(inputs.front());
  description.mpp = along_space(axes, &TensorAxis::micrometres);
  description.size = along_space(axes, &TensorAxis::size);
} catch (const std::runtime_error& error) {  // Ours, or YAML's.
  throw InputError(name_, "it cannot be followed: {}", error.what());
}

}  // namespace tilewise
