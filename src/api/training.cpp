#include "api/training.hpp"

#include "api/model_defaults.hpp"
#include "core/fail.hpp"
#include "graph/onnx/read.hpp"

namespace tilewise {
namespace {

void take_defaults(const ModelDefaults& defaults, TrainingConfig& config) {
  DataConfig& data = config.data;
  const Settings& own = defaults.settings;
  if (!data.normalize && data.mean.empty() && data.std.empty()) {
    if (!defaults.problem.empty())
      fail(Fault::input, "{}; state normalize in [data]", defaults.problem);
    data.normalize = own.infer.normalize;
    data.mean = own.infer.mean;
    data.std = own.infer.std;
  }
  if (data.geometry.mpp.empty() && data.geometry.scale.empty())
    data.geometry.mpp = own.geometry.mpp;
  if (data.classes.empty() && !config.model.outputs && own.save.classes.size() > 1)
    data.classes = own.save.classes;
}

// The nearest folder that exists already.
std::filesystem::path scratch_near(const std::filesystem::path& output) {
  std::filesystem::path folder = std::filesystem::absolute(output);
  while (!std::filesystem::is_directory(folder)) folder = folder.parent_path();
  return folder;
}

}  // namespace

TrainingResult train_from(const std::filesystem::path& path, const TrainingOptions& options,
                          const Resources& resources) {
  if (options.resume && options.overwrite)
    fail(Fault::usage, "--resume: give this or --overwrite, not both");
  TrainingConfig config = read_training_config(path);
  std::optional<ModelFile> file;
  if (!config.model.file.empty()) {
    file = read_onnx(config.model.file);
    take_defaults(read_defaults(*file, config.model.file), config);
  }
  Resources own = resources;
  if (own.scratch.empty() && std::getenv("TMPDIR") == nullptr)
    own.scratch = scratch_near(config.output);
  return train(std::move(config), std::move(file), options, own);
}

}  // namespace tilewise
