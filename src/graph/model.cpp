#include "graph/model.hpp"

namespace tilewise {

Constant Constant::of_floats(std::vector<Index> shape, std::vector<float> values) {
  return {std::move(shape), std::make_shared<const std::vector<float>>(std::move(values))};
}

Index ModelFile::parameter_bytes() const {
  const auto bytes_of = [](const Constant& constant) {
    return constant.size() *
           static_cast<Index>(constant.floats ? sizeof(float) : sizeof(Constant::Number));
  };
  Index bytes = 0;
  for (const auto& [key, constant] : parameters) bytes += bytes_of(constant);
  for (const Node& node : nodes) {
    for (const auto& [key, attribute] : node.attributes)
      bytes += attribute.tensor ? bytes_of(*attribute.tensor) : 0;
  }
  return bytes;
}

}  // namespace tilewise
