#include "train/course.hpp"

#include "core/parse.hpp"
#include "train/models/architectures.hpp"

namespace tilewise {

Course::Course(TrainingConfig given, std::optional<ModelFile> file, const Resources& resources)
    : config(std::move(given)) {
  read_splits(resources);
  training = std::make_unique<Feeder>(config, splits_[0], Feeder::Purpose::training);
  if (splits_[1].count > 0)
    validation = std::make_unique<Feeder>(config, splits_[1], Feeder::Purpose::validation);

  trainee = std::make_unique<Trainee>(file ? std::move(*file) : built_model(), config,
                                      training->shapes().front().image);
  warnings = trainee->warnings();
  const DataConfig& data = config.data;
  const int outputs = trainee->outputs();
  if (!data.classes.empty() && std::ssize(data.classes) != outputs &&
      (data.classes.size() != 2 || outputs != 1)) {
    fail(Fault::usage,
         "{}: the model has {}, and there are {} classes; set outputs = {} in [model]",
         config.where("model.outputs"), outputs, data.classes.size(), data.classes.size());
  }
  criterion = criterion_for(config, splits_[0], outputs);
  learner = std::make_unique<Learner>(trainee->scoring(criterion.loss.kind), trainee->tracing(),
                                      criterion);
  for (const Feeder* feeder : feeders()) {
    check_values(feeder->examples(), criterion);
    learner->check(*feeder);
  }
  learner->check_last_batch(*training);
  if (const auto warning = rare_class(splits_[0], criterion, data.classes))
    warnings.push_back(*warning);
  warn_of_preprocessing();
}

void Course::warn_of_preprocessing() {
  const DataConfig& data = config.data;
  const auto not_recorded = [&](const char* key, std::string_view what) {
    warnings.push_back(
        text("{}: model.onnx cannot record {}; give infer the same", config.where(key), what));
  };
  if (!data.geometry.scale.empty()) not_recorded("data.scale", "a scale");
  bool normalizes = data.normalize || !data.mean.empty() || !data.std.empty();
  for (const Pipeline& member : steps_for_validation(data.augment).members) {
    not_recorded("data.augment", text("its step '{}'", member.step.name));
    normalizes = normalizes || member.step.name == "normalize";
  }
  const DType dtype = splits_[0].image(0).info().dtype;
  if (!normalizes && !is_float(dtype))
    warnings.push_back(text("the network gets raw {} values; set normalize in [data] to scale them",
                            name_of(dtype)));
}

Index Course::coupled_batch() const {
  const Index batch = std::min(config.batch_size, splits_[0].count);
  const bool couples =
      config.model.batch_norm == ModelConfig::BatchNorm::train && !config.cluster.asynchronous;
  return couples && batch > 1 ? batch : 0;
}

std::vector<Feeder*> Course::feeders() const {
  std::vector<Feeder*> all = {training.get(), validation.get()};
  std::erase(all, nullptr);
  return all;
}

void Course::read_splits(const Resources& resources) {
  DataConfig& data = config.data;
  splits_[0] = read_examples(config, data.train, resources);
  if (!data.validation.source.empty())
    splits_[1] = read_examples(config, data.validation, resources);
  data.classes = number_labels(std::array{splits_.data(), &splits_[1]}, data.classes);
  if (!config.model.outputs && config.model.architecture)
    config.model.outputs = outputs_for(config, splits_[0], data.classes);
  if (data.validation_share == 0) return;
  naming(config.where("data.validation_share"), [&] {
    splits_[1] = hold_out(splits_[0], data.validation_share, Dice(config.seed)["validation"]);
  });
}

ModelFile Course::built_model() const {
  if (!config.model.outputs)
    fail(Fault::usage, "{}: say how many classes the masks have, or name them in data.classes",
         config.where("model.outputs"));
  return naming(config.where("model.name"), [&] {
    return build_model(config.model, training->shapes().front().image, *config.model.outputs,
                       Dice(config.seed)["weights"]);
  });
}

}  // namespace tilewise
