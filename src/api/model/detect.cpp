#include "api/model/detect.hpp"

#include <yaml-cpp/yaml.h>

#include "api/objects.hpp"
#include "api/saving.hpp"
#include "io/open.hpp"
#include "model/lower.hpp"
#include "objects/detect/detection_files.hpp"
#include "objects/detect/detector.hpp"

namespace tilewise {
namespace {

constexpr Index kUsualWindow = 640;

// Ultralytics stores Python's literals, which are YAML too.
template <class T>
T ultralytics_metadata(const ModelFile& model, const char* key) try {
  const auto found = model.metadata.find(key);
  return found != model.metadata.end() ? YAML::Load(found->second).as<T>() : T();
} catch (const YAML::Exception& error) {
  throw InputError(model.name, "its metadata '{}' cannot be read: {}", key, error.msg);
}

std::vector<std::string> stated_classes(const Model::State& model) {
  std::vector<std::string> names = model.description.outputs.front().classes;
  if (!names.empty()) return names;
  for (const auto& [number, name] :
       ultralytics_metadata<std::map<std::uint16_t, std::string>>(*model.file, "names")) {
    names.resize(number);
    names.push_back(name);
  }
  return names;
}

std::vector<Index> usual_window(const ModelFile& model, int channels) {
  if (const std::optional<Extent> fixed = exported_extent(model, 2, channels))
    return {(*fixed)[kX], (*fixed)[kY]};
  const auto sides = ultralytics_metadata<std::vector<Index>>(model, "imgsz");
  return sides.empty() ? std::vector{kUsualWindow} : std::vector(sides.rbegin(), sides.rend());
}

// YOLO's models take RGB from 0 to 1, and seldom say so.
Inference inference_for(const Model& model, const Image& image, Settings settings) {
  InferOptions& options = settings.infer;
  const ArrayInfo& info = image.state().lazy.info();
  if (info.rank != 2 || info.time.count > 1)
    throw UsageError("detection takes one 2-D image, and this has the axes {}", image.axes())
        .with_hint("choose a time point with {}, or save one plane first", option("time"));
  if (options.whole) throw UsageError(option("window", "whole"), "give a size");
  const ModelDescription::Input& stated = model.state().description.inputs.front();
  const bool is_scaled = options.normalize || !options.mean.empty() || !options.std.empty();
  if (!is_scaled && !stated.scaling && stated.problem.empty()) {
    if (info.dtype != DType::u8)
      throw UsageError("the model states no normalisation for {} pixels", name_of(info.dtype))
          .with_hint("give one that takes them to 0..1, such as {}",
                     option("normalize", "percentile:1,99"));
    options.normalize = {Normalization::Mode::unit};
  }
  options.activation = OutputActivation::none;
  Inference inference = prepare_inference(model, image, settings);
  if (inference.options.window.empty())
    inference.options.window =
        usual_window(*inference.model, inference.inputs.front().array->info().channels);
  return inference;
}

std::vector<std::string> class_names_for(const objects::Head& head, std::vector<std::string> stated,
                                         const std::vector<std::string>& given) {
  if (!given.empty() && head.classes() > 0 && std::ssize(given) != head.classes())
    throw UsageError("{} classes are named, and the model has {}", given.size(), head.classes());
  if (!given.empty()) stated = given;
  clean_names(stated);
  return stated;
}

}  // namespace

Report detect(const Model& model, const Image& image, const Settings& settings,
              const std::filesystem::path& path, Table* table) {
  using objects::DetectionFormat;
  const DetectOptions& options = settings.detect;
  const auto format = path.empty() ? DetectionFormat::csv : objects::detection_format(path);
  const ModelDescription& description = model.state().description;
  const std::vector<std::string> stated = stated_classes(model.state());
  const objects::Detector detector(inference_for(model, image, settings), options,
                                   std::ssize(stated), !description.inputs.front().steps.empty());
  const std::vector<std::string> names = class_names_for(
      detector.head(), stated, options.classes.empty() ? settings.save.classes : options.classes);
  objects::DetectionRows rows(
      {detector.image(), options.in_pixels || format == DetectionFormat::coco}, names,
      detector.head().is_oriented());
  std::vector<std::filesystem::path> inputs = detector.image().sources;
  std::ranges::copy(description.sources, std::back_inserter(inputs));
  std::optional<OutputFile> output;
  if (!path.empty()) output.emplace(path, settings.save.overwrite, inputs);
  if (table != nullptr) start_table(rows.columns(), *table);

  const TimePlanner plan = [&](Job& job, const LazyImage& source, Index /*time*/) -> JobBody {
    const std::shared_ptr<objects::DetectionFile> file =
        output ? open_detection_file(job, format, output->file(), rows, source.info()) : nullptr;
    const auto find = detector.plan(job, [&rows, file, table](const objects::Detection& box) {
      const objects::Row row = rows.next(box);
      if (file) file->add(box, row);
      if (table != nullptr) add_row(row, *table);
    });
    return [file, find] {
      find();
      if (file) file->finish();
    };
  };
  Report report =
      image.state().run(output ? with_scratch_beside(path, settings.resources) : settings.resources,
                        plan, ProcessGroup::self());
  if (output) {
    output->sync();
    output->commit();
  }
  return report;
}

Table Model::detect(const Image& image, const DetectOptions& options, const InferOptions& network,
                    const Resources& resources) const {
  Table table;
  table.report = tilewise::detect(
      *this, image, {.infer = network, .detect = options, .resources = resources}, {}, &table);
  return table;
}

}  // namespace tilewise
