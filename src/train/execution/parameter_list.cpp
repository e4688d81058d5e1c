#include "train/execution/parameter_list.hpp"

namespace tilewise {

ParameterList::ParameterList(const TrainableModel& trainable) {
  std::set<std::string> left = trainable.training_mode().parameters;
  for (const ModelFile::Node& node : trainable.model().nodes) {
    for (const std::string& input : node.inputs) {
      if (left.erase(input) > 0) names_.push_back(input);
    }
  }
  std::ranges::reverse(names_);
  for (const std::string& name : names_)
    starts_.push_back(size() + trainable.model().parameters.at(name).size());
}

NamedValues ParameterList::views_of(float* list) const {
  NamedValues views;
  for (size_t i = 0; i < names_.size(); ++i)
    views[names_[i]] = {list + starts_[i], list + starts_[i + 1]};
  return views;
}

}  // namespace tilewise
