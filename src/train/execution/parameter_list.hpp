#pragma once

#include "train/models/trainable_model.hpp"

namespace tilewise {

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
