#include "graph/model.hpp"

#include <numeric>
#include <set>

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

std::vector<const ModelFile::Node*> ModelFile::nodes_behind(
    std::span<const std::string> values) const {
  std::set<std::string_view> wanted(values.begin(), values.end());
  const auto is_wanted = [&](const std::string& value) {
    return !value.empty() && wanted.contains(value);
  };
  std::vector<const Node*> behind;
  for (auto i = std::ssize(nodes) - 1; i >= 0; --i) {
    if (std::ranges::none_of(nodes[i].outputs, is_wanted)) continue;
    wanted.insert(nodes[i].inputs.begin(), nodes[i].inputs.end());
    behind.push_back(&nodes[i]);
  }
  std::ranges::reverse(behind);
  return behind;
}

const ModelFile::Node* ModelFile::maker_of(std::string value) const {
  constexpr std::string_view kKeepValues[] = {"Cast",    "Flatten",   "Identity", "Reshape",
                                              "Squeeze", "Transpose", "Unsqueeze"};
  for (auto i = std::ssize(nodes) - 1; i >= 0; --i) {
    const Node& node = nodes[i];
    if (std::ranges::count(node.outputs, value) == 0) continue;
    if (node.inputs.empty() || std::ranges::count(kKeepValues, node.type) == 0) return &node;
    value = node.inputs.front();
  }
  return nullptr;
}

bool ModelFile::holds_labels(std::string value) const {
  const Node* maker = maker_of(std::move(value));
  return maker != nullptr && maker->type == "ArgMax";
}

Index ModelFile::parameter_bytes() const {
  const std::vector<Index> sizes = tensor_bytes(*this);
  return std::reduce(sizes.begin(), sizes.end());
}

Index ModelFile::largest_parameter_bytes() const { return std::ranges::max(tensor_bytes(*this)); }

}  // namespace tilewise
