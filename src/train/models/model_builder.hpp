#pragma once

#include "model/model_file.hpp"
#include "train/config.hpp"
#include "train/models/weights.hpp"

namespace tilewise {

/// Builds a model with randomly initialised weights, layer by layer. Parameters are named as
/// PyTorch names them.
class ModelBuilder {
 public:
  struct Value {
    std::string name;
    int channels = 0;
    Extent extent{1, 1, 1};  ///< For the image that the builder was given.
  };
  struct Filter {
    int kernel = 3;
    int stride = 1;
    int padding = kernel / 2;
  };
  enum class Role { hidden, last };

  ModelBuilder(std::string name, const ArrayInfo& image, bool has_batch_norm, RandomKey key);

  const Value& image() const { return image_; }
  int rank() const { return rank_; }

  Value convolution(const std::string& name, const Value& x, int outputs, Filter filter,
                    bool has_bias = true, Role role = Role::hidden);
  /// A convolution and its batch norm, or else its bias. `gain` is the batch norm's initial scale.
  /// Without batch norm, a gain of 0 zeroes the weights.
  Value conv_norm(const std::string& name, const std::string& norm, const Value& x, int outputs,
                  Filter filter, float gain = 1);
  /// Does nothing in a model without batch norm.
  Value batch_norm(const std::string& name, const Value& x, float gain = 1);
  /// Doubles the height and the width, and any depth.
  Value upsampling(const std::string& name, const Value& x, int outputs);
  Value pool(const std::string& type, const Value& x, Filter filter);
  Value global_pool(const std::string& type, const Value& x);
  /// The mean of the pixels, weighted by a softmax of their scores.
  Value weighted_pool(const Value& x, const Value& scores);
  /// Flattens each sample to a vector. That fixes the input's size, unless a global pool came
  /// first.
  Value flatten(const Value& x);
  Value dense(const std::string& name, const Value& x, int outputs, Role role = Role::hidden);
  Value dropout(const Value& x, double share);
  Value concatenation(const Value& first, const Value& second);
  /// An operator without attributes, whose result has the shape of its first input.
  Value apply(const std::string& type, std::initializer_list<Value> inputs);

  ModelFile finish() &&;

 private:
  using Attributes = decltype(ModelFile::Node::attributes);

  /// Returns the name of its output.
  std::string add(const std::string& type, std::vector<std::string> inputs,
                  Attributes attributes = {}, std::string name = {});
  std::string parameter(const std::string& name, Constant values);
  Attributes attributes_of(const Filter& filter) const;
  Extent extent_after(const Filter& filter, Extent extent) const;

  ModelFile model_;
  Value image_;
  int rank_;
  bool has_batch_norm_;
  RandomKey key_;
  bool is_pooled_ = false;
};

/// The built-in model that the config names, with random weights, for images like this one.
ModelFile build_model(const ModelConfig& config, const ArrayInfo& image, int outputs,
                      RandomKey key);

}  // namespace tilewise
