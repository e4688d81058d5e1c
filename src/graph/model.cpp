#include "graph/model.hpp"

#include <numeric>

namespace tilewise {
namespace {

std::vector<Index> tensor_bytes(const ModelFile& model) {
  std::vector<Index> sizes = {0};
  const auto add = [&](const Constant& constant) {
    sizes.push_back(constant.size() *
                    static_cast<Index>(constant.floats ? sizeof(float) : sizeof(Constant::Number)));
  };
  for (const auto& [name, constant] : model.parameters) add(constant);
  for (const ModelFile::Node& node : model.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.tensor) add(*attribute.tensor);
    }
  }
  return sizes;
}

}  // namespace

Constant Constant::of_floats(std::vector<Index> shape, std::vector<float> values) {
  return {std::move(shape), std::make_shared<const std::vector<float>>(std::move(values))};
}

Index ModelFile::parameter_bytes() const {
  const std::vector<Index> sizes = tensor_bytes(*this);
  return std::reduce(sizes.begin(), sizes.end());
}

Index ModelFile::largest_parameter_bytes() const { return std::ranges::max(tensor_bytes(*this)); }

}  // namespace tilewise
