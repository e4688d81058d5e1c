#pragma once

#include <mutex>

#include "model/lower.hpp"
#include "platform/file.hpp"
#include "train/config.hpp"

namespace tilewise {

/// Views of float tensors that may be changed, by their names.
using NamedValues = std::map<std::string, std::span<float>>;

/// A model whose parameters change in place. Graphs see them as they are when they are lowered.
class TrainableModel {
 public:
  /// Applies what the config asks of the model, which must take such an image.
  TrainableModel(ModelFile model, const TrainingConfig& config, const ArrayInfo& image);
  TrainableModel(const TrainableModel&) = delete;

  const ModelFile& model() const { return model_; }
  int outputs() const { return outputs_; }
  /// The first call reads or initialises the parameters, so it must come after `Budget::resolve`.
  const NamedValues& parameters() const;
  /// Returns the trainable parameters, and the layers that are in training mode.
  const TrainingMode& training_mode() const { return training_mode_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Returns the model without its final softmax or sigmoid, if the loss includes that.
  ModelFile logits_model(Loss::Kind loss) const;
  /// Writes the model as ONNX, with metadata that makes inference repeat its preprocessing.
  void write(const DataConfig& data, const File& file) const;

 private:
  Graph graph_for(const ArrayInfo& image) const;
  void choose_parameters(const TrainingConfig& config, const ArrayInfo& image);

  ModelFile model_;
  int outputs_ = 0;
  int output_dimensions_ = 0;
  mutable std::once_flag loading_;
  mutable NamedValues parameters_;
  TrainingMode training_mode_;
  std::vector<std::string> warnings_;
};

/// Lays the trainable parameters end to end, in the order in which a backward pass finishes their
/// gradients.
class ParameterList {
 public:
  explicit ParameterList(const TrainableModel& trainable);

  Index size() const { return starts_.back(); }
  Index bytes() const { return size() * Index{sizeof(float)}; }
  const std::vector<std::string>& names() const { return names_; }
  /// Returns where each parameter begins, and then the end of the last.
  const std::vector<Index>& starts() const { return starts_; }
  /// Returns views of the parameters in a flat buffer.
  NamedValues views_of(float* list) const;

 private:
  std::vector<std::string> names_;
  std::vector<Index> starts_{0};
};

}  // namespace tilewise
