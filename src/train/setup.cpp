#include "train/setup.hpp"

#include "train/examples/examples.hpp"
#include "train/examples/masks.hpp"
#include "train/models/model_builder.hpp"

namespace tilewise {

TrainingSetup::TrainingSetup(TrainingConfig given, std::optional<ModelFile> file,
                             const Resources& resources, FloatMasks float_masks)
    : config(std::move(given)) {
  read_splits(file && !file->inputs.empty() ? file->inputs.front().shape : std::vector<Index>(),
              resources);
  resolve_targets(float_masks, resources);
  if (const double share = config.data.validation_share; share > 0) {
    with_error_context(config.where("data.validation_share"), [&] {
      splits_[1] = hold_out(splits_[0], share, RandomKey(config.seed)["validation"]);
    });
  }
  training = std::make_unique<BatchProducer>(config, splits_[0], BatchProducer::Purpose::training);
  if (splits_[1].count > 0)
    validation =
        std::make_unique<BatchProducer>(config, splits_[1], BatchProducer::Purpose::validation);

  model = std::make_unique<TrainableModel>(file ? std::move(*file) : built_model(), config,
                                           training->shapes().front().image);
  std::ranges::copy(model->warnings(), std::back_inserter(warnings));
  name_outputs();
  criterion = criterion_for(config, splits_[0], model->outputs());
  trainer = std::make_unique<Trainer>(model->logits_model(criterion.loss.kind),
                                      model->training_mode(), criterion);
  for (const BatchProducer* producer : producers()) {
    check_values(producer->examples(), criterion);
    trainer->check(*producer);
  }
  trainer->check_last_batch(*training);
  if (const auto warning = rare_class(splits_[0], criterion, config.data.classes))
    warnings.push_back(*warning);
  describe_preprocessing();
}

void TrainingSetup::describe_preprocessing() {
  DataConfig& data = config.data;
  std::vector<std::string> steps;
  bool normalizes = data.normalize || !data.mean.empty() || !data.std.empty();
  const AugmentParams conversions = steps_for_validation(data.augment).draw(0, 0, 0);
  for (const Step& step : conversions.steps) {
    steps.push_back(to_text(step));
    normalizes = normalizes || step.name == "normalize";
  }
  for (const Step& step : data.preprocess) steps.push_back(to_text(step));
  const DType dtype = splits_[0].image(0).info().dtype;
  data.metadata["preprocess"] = join(steps, " ");
  data.metadata["scale"] = join(data.geometry.scale);
  data.metadata["dtype"] = name_of(dtype);
  if (!normalizes && !is_float(dtype))
    warnings.push_back(text("the network gets raw {} values; set normalize in [data] to scale them",
                            name_of(dtype)));
}

Index TrainingSetup::sync_batch_size() const {
  const Index batch = std::min(config.batch_size, splits_[0].count);
  const bool couples =
      config.model.batch_norm == ModelConfig::BatchNorm::train && !config.cluster.asynchronous;
  return couples && batch > 1 ? batch : 0;
}

std::vector<BatchProducer*> TrainingSetup::producers() const {
  std::vector<BatchProducer*> all = {training.get(), validation.get()};
  std::erase(all, nullptr);
  return all;
}

std::vector<std::string> TrainingSetup::classes() const {
  if (criterion.loss.kind == Loss::Kind::squared_error) return {};
  if (!config.data.classes.empty()) return config.data.classes;
  std::vector<std::string> numbers(std::max(criterion.outputs, 2));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::to_string(i);
  return numbers;
}

void TrainingSetup::read_splits(const std::vector<Index>& model_input, const Resources& resources) {
  DataConfig& data = config.data;
  splits_[0] = read_examples(config, data.train, model_input, resources);
  if (!data.validation.source.empty())
    splits_[1] = read_examples(config, data.validation, model_input, resources);
  match_columns();
  const std::array both = {splits_.data(), &splits_[1]};
  data.classes = encode_labels(both, data.classes, warnings);
  for (Examples& examples : splits_) check_zero_no_data(examples, config.loss);
  if (!config.lines.contains("data.classes"))
    mask_classes_ = class_names_of_masks(both, config.loss);
}

// A model that was trained on such columns keeps its outputs in their order.
void TrainingSetup::match_columns() {
  auto& [first, second] = splits_;
  for (Index column = 0; column < std::ssize(first.value_names); ++column) {
    if (first.has_value_in(column)) continue;
    throw UsageError(config.data.train.source.string(), "its column {} has no value",
                     first.value_names[column])
        .with_hint("fill it in, or remove it");
  }
  first.order_values_as(config.data.classes);
  if (first.value_names.empty() || second.value_names.empty() ||
      second.order_values_as(first.value_names))
    return;
  throw UsageError(config.data.validation.source.string(),
                   "its targets are {}, and those of {} are {}", join(second.value_names, ", "),
                   config.data.train.source.string(), join(first.value_names, ", "))
      .with_hint("give both the same columns");
}

void TrainingSetup::resolve_targets(FloatMasks float_masks, const Resources& resources) {
  const std::optional<Loss::Kind> loss = config.loss.kind;
  const bool may_be_classes =
      loss ? loss != Loss::Kind::squared_error : float_masks == FloatMasks::classes;
  std::optional<std::map<double, Index>> labels;
  if (splits_[0].mask && may_be_classes && !has_labels(splits_[0])) {
    labels = whole_numbers_in_masks(splits_[0], resources);
    has_float_classes = labels && !loss;
  }
  if (splits_[0].mask && may_be_classes && (labels || has_labels(splits_[0])))
    std::ranges::for_each(splits_, take_masks_as_classes);
  if (config.model.outputs || !config.model.architecture) return;
  const auto in_masks = [&] {
    if (!labels) labels = whole_numbers_in_masks(splits_[0], resources);
    if (labels) return *labels;
    throw UsageError(config.where("model.outputs"),
                     "say how many classes the masks have, or name them in data.classes");
  };
  config.model.outputs = outputs_for(
      config, splits_[0], mask_classes_.empty() ? config.data.classes : mask_classes_, in_masks);
}

// The config's names go first, then the data's own, then those of a model file.
void TrainingSetup::name_outputs() {
  std::vector<std::string>& names = config.data.classes;
  const int outputs = model->outputs();
  const auto suit = [&](const std::vector<std::string>& some) {
    return std::ssize(some) == outputs || (some.size() == 2 && outputs == 1);
  };
  if (suit(mask_classes_) && has_labels(splits_[0]) &&
      config.loss.kind != Loss::Kind::squared_error)
    names = mask_classes_;
  const std::vector<std::string>& columns = splits_[0].value_names;
  if (!config.lines.contains("data.classes") && std::ssize(columns) == outputs &&
      (outputs > 1 || names.empty()))
    names = columns;
  if (!names.empty() && !suit(names)) {
    throw UsageError(config.where("model.outputs"), "the model has {}, and there are {} classes",
                     outputs, names.size())
        .with_hint("set outputs = {} in [model]", names.size());
  }
}

ModelFile TrainingSetup::built_model() const {
  return with_error_context(config.where("model.name"), [&] {
    return build_model(config.model, training->shapes().front().image, *config.model.outputs,
                       RandomKey(config.seed)["weights"]);
  });
}

}  // namespace tilewise
