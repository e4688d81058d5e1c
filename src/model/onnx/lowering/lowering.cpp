#include "model/onnx/lowering/lowering.hpp"

#include "array/array.hpp"
#include "model/onnx/lowering/arrange.hpp"
#include "model/onnx/lowering/operators.hpp"

namespace tilewise {
namespace {

// Slices say "to the end" with the largest integer. This is as good, and safe to add to.
Index to_integer(double value) {
  constexpr double kHuge = 0x1p60;
  return std::isnan(value) ? 0 : static_cast<Index>(std::clamp(value, -kHuge, kHuge));
}

// `usual` is batch, channels and space.
Tensor with_axes(const Tensor& usual, std::string_view axes) {
  Tensor result{usual.node};
  size_t next = 2;
  for (const char letter : axes)
    result.dims.push_back(usual.dims[letter == 'b' ? 0 : letter == 'c' ? 1 : next++]);
  return result;
}

// Whether the current node runs along the first axis of a tensor, or moves it.
bool mixes_samples(const Lowering& on) {
  const std::string& type = on.type();
  if (!on.has_input(0) || on.is_constant(0)) return false;
  if (type == "Transpose") return on.integers("perm").empty() || on.integers("perm").front() != 0;
  std::vector<Index> axes = {on.integer("axis", 1)};
  if (type.starts_with("Reduce") || type == "Unsqueeze") axes = on.integers("axes", 1);
  if (type == "Slice") axes = on.integers("axes", 3);
  const Index dimensions = on.tensor(0).rank() + (type == "Unsqueeze" ? std::ssize(axes) : 0);
  return axes.empty() ||
         std::ranges::any_of(axes, [&](Index a) { return a == 0 || a == -dimensions; });
}

const Operator* find_in(std::span<const Operator> family, std::string_view type) {
  const auto found = std::ranges::find(family, type, &Operator::type);
  return found != family.end() ? &*found : nullptr;
}

}  // namespace

Lowering::Lowering(const ModelFile& model, int rank, std::span<const Input> inputs,
                   const Result* exported, const TrainingMode* training_mode)
    : model_(model),
      exported_(exported),
      training_mode_(training_mode),
      graph_{.rank = rank, .input_count = static_cast<int>(inputs.size())} {
  for (auto [name, constant] : model.parameters) {
    if (training_mode != nullptr && training_mode->parameters.contains(name))
      constant.param_ref = {name};
    values_[name] = std::move(constant);
  }
  for (const Input& input : inputs) {
    graph_.nodes.push_back(
        {.name = input.name, .extent = input.extent, .channels = input.channels});
    values_[input.name] =
        with_axes(Tensor::of(graph_, static_cast<int>(graph_.nodes.size()) - 1), input.axes);
  }
}

void Lowering::lower_node(std::span<const std::string> wanted) {
  bool constants = true;
  for (size_t i = 0; i < input_count(); ++i)
    constants = constants && (!has_input(i) || is_constant(i));
  const Operator* rule = constants ? find_folding(type()) : nullptr;
  const bool takes_either = type() == "Shape" || type() == "CastLike" || type() == kDetach;
  if (rule == nullptr && (!constants || takes_either)) rule = find_operator(type());
  if (rule == nullptr && !constants)
    refuse("it is supported only on shapes and constants, not on images");
  if (traced_batch() > 1 && mixes_samples(*this))
    refuse("it works across the samples of a batch, as only a batch norm may");
  const size_t before = graph_.nodes.size();
  rule != nullptr ? rule->lower(*this) : fold_on_runtime();
  if (training_mode_ != nullptr && type() != "Shape" && type() != kDetach) find_untraced(before);
  for (size_t i = 1; i < output_count(); ++i) {
    const std::string& name = node_->outputs[i];
    if (name.empty() || values_.contains(name)) continue;
    const auto reads_it = [&](const ModelFile::Node& node) {
      return std::ranges::count(node.inputs, name) > 0;
    };
    if (std::ranges::any_of(model_.nodes, reads_it) || std::ranges::count(wanted, name) > 0)
      refuse(text("only its first output is supported, not '{}'", name));
  }
}

void Lowering::find_untraced(size_t first_added) {
  std::set<std::string> traced;
  for (const Graph::Node& node : std::span(graph_.nodes).subspan(first_added))
    std::ranges::copy(node.param_provenance.parameters(), std::inserter(traced, traced.end()));
  const auto* result = std::get_if<Constant>(&values_.at(node_->outputs.front()));
  if (result != nullptr && result->param_ref) traced.insert(result->param_ref->parameter);
  for (size_t i = 0; i < input_count(); ++i) {
    if (!has_input(i) || !is_constant(i)) continue;
    const std::optional<ParamRef>& origin = constant(i).param_ref;
    if (origin && !traced.contains(origin->parameter))
      graph_.untraced.emplace(origin->parameter, text("'{}' ({})", node_->name, type()));
  }
}

std::optional<RandomKey> Lowering::training_key() const {
  const std::string& name = node_->outputs.front();
  if (training_mode_ == nullptr || !training_mode_->training.contains(name)) return std::nullopt;
  return RandomKey(training_mode_->seed)[name];
}

Lowering::Result Lowering::run(std::span<const std::string> outputs) && {
  for (const ModelFile::Node* node : model_.upstream_nodes(outputs)) {
    node_ = node;
    lower_node(outputs);
  }
  for (const std::string& name : outputs) {
    const auto found = values_.find(name);
    if (found == values_.end() || !std::holds_alternative<Tensor>(found->second)) {
      throw InputError(model_.name, "output '{}' is not computed from the image", name)
          .with_hint("export the model without it");
    }
    const ModelFile::Node output = {.type = "output", .name = name};
    node_ = &output;
    Tensor result = result_of(*this, std::get<Tensor>(found->second));
    graph_.outputs.push_back(result.node);
    graph_.output_axes.push_back(std::move(result.dims));
  }
  node_ = nullptr;
  Result result{std::move(graph_)};
  for (auto& [name, value] : values_) {
    if (auto* tensor = std::get_if<Tensor>(&value)) result.tensors[name] = std::move(*tensor);
  }
  return result;
}

std::set<std::string> Lowering::find_images(std::span<const std::string> outputs) && {
  constexpr std::string_view kChangeType[] = {"ArgMax",  "Cast", "CastLike",
                                              "Greater", "Less", "QuantizeLinear"};
  const auto is_missing = [&](const std::string& name) {
    return !name.empty() && !values_.contains(name);
  };
  for (const ModelFile::Node* node : model_.upstream_nodes(outputs)) {
    node_ = node;
    if (std::ranges::any_of(node->inputs, is_missing) ||
        (std::ranges::count(kChangeType, type()) > 0 && !is_constant(0)))
      continue;
    try {
      lower_node(outputs);
    } catch (const Unsupported&) {
      for (const std::string& name : node->outputs) values_.erase(name);
    }
  }
  std::set<std::string> images;
  for (const auto& [name, value] : values_) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor != nullptr && !(*this)[tensor->node].global &&
        tensor->dims == Tensor::of(graph_, tensor->node).dims)
      images.insert(name);
  }
  return images;
}

bool Lowering::is_as_exported() const {
  return exported_ == nullptr ||
         exported_->graph.nodes.front().extent == graph_.nodes.front().extent;
}

const Tensor* Lowering::as_exported(const std::string& name) const {
  if (is_as_exported()) return nullptr;
  const auto found = exported_->tensors.find(name);
  return found != exported_->tensors.end() ? &found->second : nullptr;
}

bool Lowering::depends_on_size(size_t i) const {
  return std::ranges::any_of(constant(i).numbers, &Constant::Number::depends_on_size);
}

const Lowering::Value& Lowering::value(size_t i) const {
  if (!has_input(i)) refuse(text("its input {} is missing", i));
  const auto found = values_.find(node_->inputs[i]);
  if (found == values_.end()) {
    throw InputError(
        model_.name,
        "no earlier node gives node '{}' its input '{}', so the file is damaged or cyclic",
        node_->name, node_->inputs[i])
        .with_hint("export the model again");
  }
  return found->second;
}

const Tensor& Lowering::tensor(size_t i) const {
  if (is_constant(i))
    refuse(text("its input '{}' must be an image, not a constant", node_->inputs[i]));
  return std::get<Tensor>(value(i));
}

int Lowering::image(size_t i) { return image_of(*this, tensor(i)); }

const Constant& Lowering::constant(size_t i) const {
  if (!is_constant(i)) refuse(text("its input '{}' must be a constant", node_->inputs[i]));
  return std::get<Constant>(value(i));
}

const ModelFile::Attribute* Lowering::attribute(std::string_view name) const {
  const auto found = node_->attributes.find(name);
  return found == node_->attributes.end() ? nullptr : &found->second;
}

double Lowering::number(std::string_view name, double fallback, size_t input) const {
  const std::vector<double> values = numbers(name, input);
  return values.empty() ? fallback : values.front();
}

Index Lowering::integer(std::string_view name, Index fallback) const {
  return to_integer(number(name, static_cast<double>(fallback)));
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
  if (given < -dimensions || given >= dimensions)
    refuse(text("its axis {} is out of range", given));
  return floor_mod(given, dimensions);
}

int Lowering::add(Op op, const std::vector<int>& inputs) {
  const Extent common = (*this)[graph_.first_spatial(inputs)].extent;
  for (const int input : inputs) {
    const Extent& other = (*this)[input].extent;
    for (const int a : kAxes) {
      if ((*this)[input].global || other[a] == common[a]) continue;
      mismatch(a, text("its inputs are {} and {} long", common[a], other[a]));
    }
  }
  const int added = graph_.add(node_->name, std::move(op), inputs);
  const Graph::Node& node = (*this)[added];
  double bytes = node.channels;
  for (const int a : kAxes) {
    if (node.extent[a] < 1) mismatch(a, "its input is too small");
    bytes *= static_cast<double>(node.extent[a]);
  }
  if (node.channels < 1 || node.channels > kMaxChannels || bytes > kMaxBytes ||
      std::ranges::max(node.extent) > kMaxDimension) {
    refuse(
        text("its output of {} x {} is past the limits", join(node.extent, " x "), node.channels));
  }
  return added;
}

void Lowering::refuse(const std::string& problem) const {
  throw Unsupported(model_.name, "node '{}' ({}) cannot run: {}", node_->name, node_->type,
                    problem);
}

void Lowering::mismatch(int axis, const std::string& problem) const {
  throw SizeMismatch(axis, text("{}: node '{}' ({}) does not fit along {}: {}", model_.name,
                                node_->name, node_->type, kAxisNames[axis], problem));
}

void Lowering::inherit_geometry_by_size(int node) {
  Graph::Node& own = graph_.nodes[node];
  const auto model = std::ranges::find_if(graph_.nodes, [&](const Graph::Node& other) {
    return !other.global && other.extent == own.extent;
  });
  if (own.global || &*model == &own || own.extent == (*this)[own.inputs.front()].extent) return;
  const auto number = static_cast<int>(model - graph_.nodes.begin());
  own.stride = model->stride;
  own.inherited_offset = graph_.offset(number);
}

const Operator* find_operator(std::string_view type) {
  for (const auto family : {window_operators(), resize_operators(), pointwise_operators(),
                            statistic_operators(), layout_operators(), quantized_operators()}) {
    if (const Operator* found = find_in(family, type)) return found;
  }
  return nullptr;
}

const Operator* find_folding(std::string_view type) {
  const Operator* found = find_in(constant_operators(), type);
  return found != nullptr ? found : find_in(quantized_foldings(), type);
}

}  // namespace tilewise
