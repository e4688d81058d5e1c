#pragma once

#include "train/models/trainee.hpp"

namespace tilewise {

/// Lays the parameters that learn end to end, in the order in which a backward pass finishes their
/// gradients.
class ParameterList {
 public:
  explicit ParameterList(const Trainee& trainee);

  Index size() const { return starts_.back(); }
  Index bytes() const { return size() * Index{sizeof(float)}; }
  const std::vector<std::string>& names() const { return names_; }
  /// Where each begins, and then the end of the last.
  const std::vector<Index>& starts() const { return starts_; }
  /// The parameters, in a list of values.
  NamedValues views_of(float* list) const;

 private:
  std::vector<std::string> names_;
  std::vector<Index> starts_{0};
};

}  // namespace tilewise
