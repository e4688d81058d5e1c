#include "model/ort/shape_inference.hpp"

#include <fcntl.h>

#include <map>
#include <set>

#include "base/error.hpp"
#include "model/onnx/parse.hpp"
#include "model/onnx/tensors.hpp"
#include "model/onnx/write.hpp"
#include "model/ort/session.hpp"

namespace tilewise {
namespace {

using ort::ValueShape;
using ValueShapes = std::map<std::string, ValueShape>;

bool is_weight(const onnx::TensorProto& tensor) {
  return skipped_message(tensor) ||
         (tensor.data_location() == onnx::TensorProto::EXTERNAL &&
          values_in(tensor) * static_cast<double>(computed_size_of(tensor.data_type())) >
              kSmallTensorBytes);
}

// Takes the weights out of a graph and its subgraphs, and notes their shapes.
void remove_weights(onnx::GraphProto& graph, ValueShapes& removed) {
  const auto remove = [&](const onnx::TensorProto& tensor, const std::string& name) {
    if (!is_weight(tensor)) return false;
    removed[name] = {{tensor.dims().begin(), tensor.dims().end()}, tensor.data_type()};
    return true;
  };
  const auto erase_where = [](auto& list, auto is_gone) {
    list.erase(std::remove_if(list.begin(), list.end(), is_gone), list.end());
  };
  erase_where(*graph.mutable_initializer(),
              [&](const onnx::TensorProto& tensor) { return remove(tensor, tensor.name()); });
  erase_where(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    return node.op_type() == "Constant" && node.attribute_size() == 1 && node.output_size() == 1 &&
           remove(node.attribute(0).t(), node.output(0));
  });
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) remove_weights(*attribute.mutable_g(), removed);
    }
  }
}

void declare_input(onnx::GraphProto& graph, const std::string& name, const ValueShape& shape) {
  auto& inputs = *graph.mutable_input();
  const auto found = std::ranges::find(inputs, name, &onnx::ValueInfoProto::name);
  onnx::ValueInfoProto& input = found != inputs.end() ? *found : *inputs.Add();
  input.set_name(name);
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(shape.type);
  type.mutable_shape()->clear_dim();
  for (const Index side : shape.dims) type.mutable_shape()->add_dim()->set_dim_value(side);
}

// A session tells the shapes of its outputs only. Stated shapes may be those of another size.
void expose_values(onnx::GraphProto& graph, bool has_stated_size) {
  if (!has_stated_size) graph.clear_output();
  graph.clear_value_info();
  std::set<std::string> exposed = {""};
  for (const auto& output : graph.output()) exposed.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& value : node.output()) {
      if (exposed.insert(value).second) graph.add_output()->set_name(value);
    }
  }
}

// Folding would fill tensors as large as the window, such as that of `zeros_like`. Shapes are
// computed with lists of integers, so the others are made to depend on an input.
onnx::ModelProto with_unfoldable_fills(onnx::ModelProto proto, const ValueShapes& shapes) {
  onnx::GraphProto& graph = *proto.mutable_graph();
  for (int i = graph.node_size() - 1; i >= 0; --i) {
    onnx::NodeProto& node = *graph.mutable_node(i);
    const bool is_fill = node.op_type() == "ConstantOfShape";
    if ((!is_fill && node.op_type() != "Expand" && node.op_type() != "Tile") ||
        node.input_size() == 0 || node.output_size() == 0 || !shapes.contains(node.output(0)))
      continue;
    const auto& [dims, type] = shapes.at(node.output(0));
    const bool can_multiply = is_floating(type) || type == onnx::TensorProto::INT64;
    if ((!is_floating(type) && dims.size() < 2) || (!is_fill && !can_multiply)) continue;
    const std::string scalar = node.output(0) + "#scalar";
    declare_input(graph, scalar, {{}, type});
    if (is_fill) {
      node.set_op_type("Expand");
      node.clear_attribute();
      node.add_input(std::exchange(*node.mutable_input(0), scalar));
      continue;
    }
    onnx::NodeProto& product = *graph.add_node();
    product.set_op_type("Mul");
    product.add_output(node.output(0) + "#product");
    product.add_input(std::exchange(*node.mutable_input(0), product.output(0)));
    product.add_input(scalar);
  }
  return proto;
}

// Shapes that are computed from other shapes are known only if it `folds` constants.
void add_inferred(const onnx::ModelProto& proto, const ModelFile& model, bool folds,
                  ValueShapes& shapes) {
  const ort::Session session(
      proto, model.path, model.name,
      {.optimization = folds ? ort::Optimization::basic : ort::Optimization::none});
  for (int i = 0; i < proto.graph().output_size(); ++i) {
    if (const std::optional<ValueShape> value = session.describe_output(i))
      shapes[proto.graph().output(i).name()] = *value;
  }
}

// The values that come from some of these, and not just from their shapes.
std::set<std::string> values_from(const onnx::GraphProto& graph, std::set<std::string> values,
                                  bool through_shapes) {
  const auto is_among = [&](const std::string& name) { return values.contains(name); };
  for (const onnx::NodeProto& node : graph.node()) {
    if (!through_shapes && (node.op_type() == "Shape" || node.op_type() == "Size")) continue;
    // ONNX Runtime does not fold this.
    if (node.op_type() == "DequantizeLinear" || std::ranges::any_of(node.input(), is_among) ||
        std::ranges::any_of(node.attribute(), &onnx::AttributeProto::has_g))
      values.insert(node.output().begin(), node.output().end());
    values.erase("");
  }
  return values;
}

// Those that may be in the layout of convolutions and pools, which pads the channels.
std::set<std::string> blocked_values(const onnx::GraphProto& graph) {
  std::set<std::string> blocked;
  const auto is_blocked = [&](const std::string& name) { return blocked.contains(name); };
  for (const onnx::NodeProto& node : graph.node()) {
    const std::string& type = node.op_type();
    if (type == "Reshape" || type == "Transpose" || node.output_size() == 0) continue;
    if (type == "Conv" || type.ends_with("Pool") || std::ranges::any_of(node.input(), is_blocked))
      blocked.insert(node.output(0));
  }
  return blocked;
}

class ValueSizes {
 public:
  // A value of unknown shape counts as the largest. ONNX Runtime shows an unknown rank as 0.
  ValueSizes(const onnx::GraphProto& graph, const ValueShapes& shapes,
             const std::set<std::string>& pixels)
      : pixels_(pixels) {
    constexpr Index kChannelBlock = 16;
    const std::set<std::string> blocked = blocked_values(graph);
    for (const auto& [name, shape] : shapes) {
      const bool is_pixels = pixels.contains(name);
      if (!shape.is_known() || (is_pixels && shape.dims.empty())) continue;
      auto size = static_cast<double>(computed_size_of(shape.type));
      for (size_t a = 0; a < shape.dims.size(); ++a) {
        const bool is_padded = a == 1 && shape.dims.size() == 4 && blocked.contains(name);
        size *= static_cast<double>(round_up(shape.dims[a], is_padded ? kChannelBlock : 1));
      }
      known_[name] = size;
      if (is_pixels) largest_ = std::max(largest_, size);
    }
  }

  double operator[](const std::string& name) const {
    return known_.contains(name) ? known_.at(name) : pixels_.contains(name) ? largest_ : 0;
  }
  double largest() const { return largest_; }
  bool knows_all_pixels() const {
    return std::ranges::all_of(pixels_, [&](const auto& name) { return known_.contains(name); });
  }

 private:
  const std::set<std::string>& pixels_;
  std::map<std::string, double> known_;
  double largest_ = 0;
};

// These convolutions lay out a copy of the image for each tap of their kernel.
double im2col_bytes(const onnx::NodeProto& node, const ValueShapes& shapes,
                    const std::set<std::string>& quantized) {
  const std::string& type = node.op_type();
  const int filters = type == "QLinearConv" ? 3 : 1;
  if (node.input_size() <= filters || node.output_size() == 0) return 0;
  const bool is_transposed = type == "ConvTranspose";
  const bool is_quantized = type == "QLinearConv" || type == "ConvInteger" ||
                            (type == "Conv" && quantized.contains(node.input(1)));
  const auto weights = shapes.find(node.input(filters));
  const auto image = shapes.find(is_transposed ? node.input(0) : node.output(0));
  if ((!is_transposed && !is_quantized) || weights == shapes.end() || image == shapes.end())
    return 0;
  const Shape& kernel = weights->second.dims;
  const Shape& dims = image->second.dims;
  // Depthwise kernels have a pointer for each tap.
  double bytes = std::max<double>(kernel.size() > 1 ? static_cast<double>(kernel[1]) : 0, 8) *
                 (is_transposed ? sizeof(float) : 2);
  for (size_t a = 2; a < std::min(kernel.size(), dims.size()); ++a)
    bytes *= static_cast<double>(kernel[a]) * static_cast<double>(dims[a]);
  return bytes;
}

// ONNX Runtime keeps a buffer for the next value of its size, so it may hold at once as many of
// each size as are ever alive together. Changes of layout add two more.
double bytes_of_call(const onnx::GraphProto& graph, const std::set<std::string>& computed,
                     const ValueShapes& shapes, const ValueSizes& sizes) {
  std::map<std::string, int> uses;
  std::set<std::string> quantized;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& input : node.input()) ++uses[input];
    if (node.op_type() == "DequantizeLinear")
      quantized.insert(node.output().begin(), node.output().end());
  }
  std::map<double, int> alive;  // By size.
  std::map<double, int> most;
  double bytes = 2 * sizes.largest();
  for (const auto& input : graph.input())
    bytes += computed.contains(input.name()) ? sizes[input.name()] : 0;
  std::set<std::string> made;
  double workspace = 0;
  for (const onnx::NodeProto& node : graph.node()) {
    workspace = std::max(workspace, im2col_bytes(node, shapes, quantized));
    for (const std::string& output : node.output()) {
      if (!computed.contains(output)) continue;
      made.insert(output);
      most[sizes[output]] = std::max(most[sizes[output]], ++alive[sizes[output]]);
    }
    for (const std::string& input : node.input()) {
      if (made.contains(input) && --uses[input] == 0) --alive[sizes[input]];
    }
  }
  for (const auto& [size, count] : most) bytes += size * count;
  return bytes + workspace;
}

Index whole_bytes(double bytes) {
  constexpr double kVast = 0x1p46;  // Multiples of this still fit in an integer.
  return static_cast<Index>(std::clamp(bytes, 0.0, kVast));
}

}  // namespace

InferredShapes infer_shapes(const ModelFile& model, const std::string& output,
                            std::span<const Shape> inputs) {
  model.check_unchanged();
  onnx::ModelProto proto = parse_model(File(model.path, O_RDONLY | O_NONBLOCK, model.name));
  if (model.is_part) extract_part(proto, model);
  InferredShapes inferred = {.session = session_bytes(proto)};
  onnx::GraphProto& graph = *proto.mutable_graph();
  ValueShapes shapes;
  remove_weights(graph, shapes);
  std::set<std::string> images;
  bool has_stated_size = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ModelFile::Input& input = model.inputs[i];
    shapes[*images.insert(input.name).first] = {inputs[i], input.type};
    has_stated_size = has_stated_size && input.shape == inputs[i];
  }
  for (const auto& [name, shape] : shapes) declare_input(graph, name, shape);
  for (const onnx::TensorProto& tensor : graph.initializer())
    shapes[tensor.name()] = {{tensor.dims().begin(), tensor.dims().end()}, tensor.data_type()};
  expose_values(graph, has_stated_size);

  const std::set<std::string> pixels = values_from(graph, images, false);
  try {
    add_inferred(proto, model, false, shapes);
    if (!ValueSizes(graph, shapes, pixels).knows_all_pixels())
      add_inferred(with_unfoldable_fills(proto, shapes), model, true, shapes);
  } catch (const Error& error) {  // If the model itself is at fault, its first run will say so.
    if (error.kind() != ErrorKind::input) throw;
  }
  const ValueSizes sizes(graph, shapes, pixels);
  const std::set<std::string> computed = values_from(graph, images, true);
  const std::set<std::string>& unfolded = has_stated_size ? pixels : computed;
  double folded = 0;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& value : node.output())
      folded += unfolded.contains(value) ? 0 : sizes[value];
  }
  inferred.session.resident += whole_bytes(folded);
  inferred.call_bytes = whole_bytes(bytes_of_call(graph, computed, shapes, sizes));
  if (const ValueShape& shape = shapes[output]; shape.is_known() && !shape.dims.empty())
    inferred.output = shape.dims;
  return inferred;
}

}  // namespace tilewise
