#include "graph/onnx/lowering.hpp"

#include "core/array.hpp"
#include "graph/onnx/operators.hpp"

namespace tilewise {
namespace {

// Slices say "to the end" with the largest integer. This is as good, and safe to add to.
Index to_integer(double value) {
  constexpr double kHuge = 0x1p60;
  return std::isnan(value) ? 0 : static_cast<Index>(std::clamp(value, -kHuge, kHuge));
}

}  // namespace

Lowering::Lowering(const ModelFile& model, int rank, std::span<const Input> inputs,
                   const Graph* exported)
    : model_(model),
      exported_(exported),
      graph_{.rank = rank, .input_count = static_cast<int>(inputs.size())} {
  for (const auto& [name, constant] : model.parameters) values_[name] = constant;
  for (const Input& input : inputs) {
    values_[input.name] = Tensor{static_cast<int>(graph_.nodes.size()), rank + 2};
    graph_.nodes.push_back(
        {.name = input.name, .extent = input.extent, .channels = input.channels});
  }
}

Graph Lowering::run() && {
  for (const ModelFile::Node& node : model_.nodes) {
    node_ = &node;
    const Operator* rule = find_operator(node.type);
    if (rule == nullptr) refuse("the operator is not supported");
    if (node.outputs.empty()) refuse("it has no output");
    bool foldable = rule->fold != nullptr;
    for (size_t i = 0; i < input_count(); ++i)
      foldable = foldable && (!has_input(i) || is_constant(i));
    if (!foldable && rule->lower == nullptr)
      refuse("it is supported only on shapes, not on images");
    (foldable ? rule->fold : rule->lower)(*this);
  }
  for (const std::string& name : model_.outputs) {
    const auto found = values_.find(name);
    if (found == values_.end() || !std::holds_alternative<Tensor>(found->second)) {
      fail(Fault::input,
           "{}: output '{}' is not computed from the image; export the model without it",
           model_.name, name);
    }
    graph_.outputs.push_back(std::get<Tensor>(found->second).node);
  }
  return std::move(graph_);
}

Index Lowering::exported_batch() const {
  const std::vector<Index>& shape = model_.inputs.front().shape;
  return shape.empty() ? 1 : std::max<Index>(shape[0], 1);
}

const Lowering::Value& Lowering::value(size_t i) const {
  if (!has_input(i)) refuse(text("its input {} is missing", i));
  const auto found = values_.find(node_->inputs[i]);
  if (found == values_.end())
    refuse(text("no earlier node gives its input '{}'", node_->inputs[i]));
  return found->second;
}

bool Lowering::is_constant(size_t i) const { return std::holds_alternative<Constant>(value(i)); }

Lowering::Tensor Lowering::tensor(size_t i) const {
  if (is_constant(i))
    refuse(text("its input '{}' must be an image, not a constant", node_->inputs[i]));
  return std::get<Tensor>(value(i));
}

Lowering::Tensor Lowering::image(size_t i) const {
  if (tensor(i).dimensions != rank() + 2)
    refuse(text("its input '{}' has no spatial axes", node_->inputs[i]));
  return tensor(i);
}

const Constant& Lowering::constant(size_t i) const {
  if (!is_constant(i)) refuse(text("its input '{}' must be a constant", node_->inputs[i]));
  return std::get<Constant>(value(i));
}

const ModelFile::Attribute* Lowering::attribute(std::string_view name) const {
  const auto found = node_->attributes.find(name);
  return found == node_->attributes.end() ? nullptr : &found->second;
}

double Lowering::number(std::string_view name, double fallback) const {
  const std::vector<double> values = numbers(name);
  return values.empty() ? fallback : values.front();
}

Index Lowering::integer(std::string_view name, Index fallback) const {
  return to_integer(number(name, static_cast<double>(fallback)));
}

std::string Lowering::word(std::string_view name, std::string_view fallback) const {
  return attribute(name) != nullptr ? attribute(name)->text : std::string(fallback);
}

std::vector<double> Lowering::numbers(std::string_view name, size_t input) const {
  if (!has_input(input))
    return attribute(name) != nullptr ? attribute(name)->numbers : std::vector<double>();
  const Constant& given = constant(input);
  std::vector<double> values(given.size());
  for (Index i = 0; i < given.size(); ++i) values[i] = given[i].value;
  return values;
}

std::vector<Index> Lowering::integers(std::string_view name, size_t input) const {
  const std::vector<double> values = numbers(name, input);
  std::vector<Index> whole(values.size());
  std::ranges::transform(values, whole.begin(), to_integer);
  return whole;
}

Index Lowering::axis(Index fallback, int dimensions) const {
  const Index given = integer("axis", fallback);
  return given < 0 ? given + dimensions : given;
}

Lowering::Tensor Lowering::add(Op op, const std::vector<Tensor>& inputs,
                               std::optional<int> channels) {
  const auto spatial = std::ranges::find_if(inputs, [&](Tensor t) { return !(*this)[t].global; });
  const Tensor model = spatial != inputs.end() ? *spatial : inputs.front();
  const Graph::Node like = (*this)[model];
  const Tensor result =
      add(std::move(op), model, channels.value_or(like.channels), like.extent, {1, 1, 1});
  Graph::Node& node = graph_.nodes.back();
  node.inputs.clear();
  for (const Tensor input : inputs) {
    node.inputs.push_back(input.node);
    if (input.dimensions != model.dimensions) refuse("its inputs have different numbers of axes");
    const Extent& other = (*this)[input].extent;
    for (const int a : kAxes) {
      if ((*this)[input].global || other[a] == like.extent[a]) continue;
      mismatch(a, text("its inputs are {} and {} long", like.extent[a], other[a]));
    }
  }
  return result;
}

Lowering::Tensor Lowering::add(Op op, Tensor input, int channels, const Extent& extent,
                               const std::array<double, 3>& stride) {
  const bool global =
      std::holds_alternative<GlobalPool>(op) || ((*this)[input].global && volume(extent) == 1);
  Graph::Node node{node_->name, std::move(op), {input.node},         extent,
                   channels,    global,        (*this)[input].stride};
  double bytes = channels;
  for (const int a : kAxes) {
    if (extent[a] < 1) mismatch(a, "its input is too small");
    node.stride[a] *= stride[a];
    bytes *= static_cast<double>(extent[a]);
  }
  if (channels < 1 || channels > kMostChannels || bytes > kMostBytes ||
      std::ranges::max(extent) > kLongestSide) {
    refuse(text("its output of {} x {} is past the limits", join(extent, " x "), channels));
  }
  graph_.nodes.push_back(std::move(node));
  return {static_cast<int>(graph_.nodes.size()) - 1, input.dimensions};
}

void Lowering::bind(Value value) {
  values_.insert_or_assign(node_->outputs.front(), std::move(value));
}

void Lowering::refuse(const std::string& problem) const {
  fail(Fault::input, "{}: node '{}' ({}) cannot run: {}; change the model, and export it again",
       model_.name, node_->name, node_->type, problem);
}

void Lowering::mismatch(int axis, const std::string& problem) const {
  throw SizeMismatch(axis, text("{}: node '{}' ({}) does not fit along {}: {}", model_.name,
                                node_->name, node_->type, kAxisNames[axis], problem));
}

}  // namespace tilewise
