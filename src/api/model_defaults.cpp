#include "api/model_defaults.hpp"

#include <yaml-cpp/yaml.h>

#include "core/budget.hpp"
#include "core/fail.hpp"
#include "core/file.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr Index kLargestDescription = kMiB;
constexpr std::string_view kMetadataVersion = "1";

bool read_metadata(const ModelFile& model, Settings& settings) {
  const auto version = model.metadata.find("tilewise.version");
  if (version != model.metadata.end() && version->second != kMetadataVersion) {
    fail(Fault::input, "its metadata has version {}, which needs a newer tilewise",
         version->second);
  }
  if (const auto names = model.metadata.find("tilewise.classes"); names != model.metadata.end())
    find_option("classes").set(settings, names->second);
  bool found = false;
  for (const std::string name : {"mpp", "normalize", "mean", "std"}) {
    const auto entry = model.metadata.find("tilewise." + name);
    if (entry == model.metadata.end()) continue;
    find_option(name).set(settings, entry->second);
    found = true;
  }
  return found;
}

// A key's value, or a null node if the key or the map is missing.
YAML::Node child(const YAML::Node& map, const char* key) {
  return map.IsMap() && map[key] ? map[key] : YAML::Node();
}

std::string word(const YAML::Node& node) { return node.IsScalar() ? node.Scalar() : ""; }

std::vector<double> numbers(const YAML::Node& node, double fallback) {
  if (node.IsNull()) return {fallback};
  return node.IsSequence() && node.size() > 0 ? node.as<std::vector<double>>()
                                              : std::vector{node.as<double>()};
}

// Follows the steps so far with (x - mean) / deviation.
void then_standardize(InferOptions& options, const std::vector<double>& mean,
                      const std::vector<double>& deviation) {
  const std::vector<double> first_mean = options.mean.empty() ? std::vector{0.0} : options.mean;
  const std::vector<double> first_deviation = options.std.empty() ? std::vector{1.0} : options.std;
  const size_t count = std::max({first_mean.size(), mean.size(), deviation.size()});
  options.mean.resize(count);
  options.std.resize(count);
  for (size_t c = 0; c < count; ++c) {
    const auto at = [c](const std::vector<double>& values) { return values[c % values.size()]; };
    options.mean[c] = at(first_mean) + at(mean) * at(first_deviation);
    options.std[c] = at(first_deviation) * at(deviation);
  }
}

// Ours are for each channel. With no list of axes, bioimage.io's are over all channels together.
void check_statistics(const YAML::Node& arguments, const InferOptions& options, bool one_channel) {
  const YAML::Node axes = child(arguments, "axes");
  bool joint = axes.IsNull() || word(axes).find('c') != std::string::npos;
  for (size_t i = 0; axes.IsSequence() && i < axes.size(); ++i)
    joint = joint || word(axes[i]).starts_with('c');
  if (joint && !one_channel) fail(Fault::input, "it takes statistics over all channels together");
  if (options.normalize || !options.mean.empty())
    fail(Fault::input, "it takes statistics after another step");
}

void read_step(const YAML::Node& step, bool one_channel, InferOptions& options) {
  const std::string name =
      word(child(step, "id")) + word(child(step, "name"));  // Format 0.5, or 0.4.
  const YAML::Node arguments = child(step, "kwargs");
  const auto argument = [&](const char* key, double fallback) {
    return numbers(child(arguments, key), fallback);
  };
  if (name == "ensure_dtype") return;
  if (name.ends_with("zero_mean_unit_variance") && !child(arguments, "mean").IsNull()) {
    then_standardize(options, argument("mean", 0), argument("std", 1));
  } else if (name == "zero_mean_unit_variance") {
    check_statistics(arguments, options, one_channel);
    options.normalize = {Normalization::Mode::standard};
  } else if (name == "scale_range") {
    check_statistics(arguments, options, one_channel);
    options.normalize = {Normalization::Mode::percentile, argument("min_percentile", 0)[0],
                         argument("max_percentile", 100)[0]};
  } else if (name == "scale_linear") {
    std::vector<double> inverse = argument("gain", 1);
    std::vector<double> offset = argument("offset", 0);
    for (double& value : inverse) value = 1 / value;
    for (double& value : offset) value = -value;
    then_standardize(options, {0}, inverse);
    then_standardize(options, offset, {1});
  } else {
    fail(Fault::input, "its preprocessing step '{}' is not supported", name);
  }
}

std::vector<double> read_spacing(const YAML::Node& axes) {
  const std::map<std::string, double> micrometres_in = {
      {"nanometer", 1e-3}, {"micrometer", 1}, {"millimeter", 1e3}};
  std::map<std::string, double> by_name;  // Sorted, and so x, y, z.
  for (size_t i = 0; axes.IsSequence() && i < axes.size(); ++i) {
    if (word(child(axes[i], "type")) != "space") continue;
    const auto unit = micrometres_in.find(word(child(axes[i], "unit")));
    if (unit == micrometres_in.end()) return {};
    const std::string name = word(child(axes[i], "id"));
    by_name[name.empty() ? "x" : name] = unit->second * numbers(child(axes[i], "scale"), 1)[0];
  }
  std::vector<double> spacing;
  spacing.reserve(by_name.size());
  for (const auto& [name, value] : by_name) spacing.push_back(value);
  return spacing;
}

std::vector<std::string> read_classes(const YAML::Node& outputs) {
  std::vector<std::string> names;
  const YAML::Node axes =
      outputs.IsSequence() && outputs.size() > 0 ? child(outputs[0], "axes") : YAML::Node();
  for (size_t i = 0; axes.IsSequence() && i < axes.size(); ++i) {
    for (const YAML::Node& name : child(axes[i], "channel_names")) names.push_back(word(name));
  }
  return names;
}

void read_description(const fs::path& path, const ModelFile& model, const fs::path& weights,
                      Settings& settings) {
  const File file = File::open(path);
  if (file.size() > kLargestDescription)
    fail(Fault::input, "it is over {}", format_bytes(kLargestDescription));
  std::string content(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(content)));
  const YAML::Node root = YAML::Load(content);
  const std::string source = word(child(child(child(root, "weights"), "onnx"), "source"));
  const YAML::Node inputs = child(root, "inputs");
  if (fs::path(source).filename() != weights.filename() || !inputs.IsSequence() ||
      inputs.size() == 0)
    return;

  if (settings.save.classes.empty()) settings.save.classes = read_classes(child(root, "outputs"));
  settings.geometry.mpp = read_spacing(child(inputs[0], "axes"));
  const bool one_channel =
      !model.inputs.empty() && model.inputs[0].shape.size() > 1 && model.inputs[0].shape[1] == 1;
  for (const YAML::Node& step : child(inputs[0], "preprocessing"))
    read_step(step, one_channel, settings.infer);
  if (!settings.infer.normalize) settings.infer.normalize = Normalization{};
}

}  // namespace

ModelDefaults read_defaults(const ModelFile& model, const fs::path& path) {
  ModelDefaults defaults;
  fs::path reading = path;
  try {
    if (read_metadata(model, defaults.settings)) return defaults;
    for (const char* name : {"bioimageio.yaml", "rdf.yaml"}) {
      reading = path.parent_path() / name;
      if (!fs::exists(reading)) continue;
      read_description(reading, model, path, defaults.settings);
      break;
    }
  } catch (const std::runtime_error& error) {  // Ours, YAML's or the file system's.
    defaults.problem = text("{}: {}", reading.string(), error.what());
  }
  return defaults;
}

}  // namespace tilewise
