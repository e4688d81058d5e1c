// Follows the batch axis from the inputs to the outputs, by symbolic shape inference. The shapes
// that a file states for other tensors are not trusted.

#include "model/onnx/batch_axis/batch_mixing.hpp"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <set>

#include "base/parse.hpp"
#include "model/onnx/batch_axis/node.hpp"
#include "model/onnx/parse.hpp"

namespace tilewise::batch_axis {
namespace {

template <class T>
using List = google::protobuf::RepeatedPtrField<T>;
using Values = std::vector<Value>;

// Says which node or tensor the proof stopped at.
struct Obstacle {
  std::string clause;
};

const Rule* rule_for(const onnx::NodeProto& node) {
  static const auto rules = [] {
    std::map<std::string_view, const Rule*, std::less<>> all;
    for (const auto table : {elementwise_rules(), indexing_rules(), layer_rules(), shape_rules()}) {
      for (const Rule& rule : table) {
        for (const std::string_view type : tilewise::split(rule.types, ' ')) all[type] = &rule;
      }
    }
    return all;
  }();
  const auto found = rules.find(full_type(node));
  return found != rules.end() ? found->second : nullptr;
}

// Its inputs, and all names that its subgraphs may take from outside.
void add_names_read(const onnx::NodeProto& node, std::vector<std::string_view>& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) add_names_read(inner, names);
    for (const auto& output : attribute.g().output()) names.push_back(output.name());
  }
}

// The nodes that the names depend on, each after those that it reads.
std::vector<const onnx::NodeProto*> sorted_nodes(const List<onnx::NodeProto>& nodes,
                                                 std::vector<std::string_view> names) {
  std::map<std::string_view, const onnx::NodeProto*> producers;
  for (const onnx::NodeProto& node : nodes) {
    for (const std::string& output : node.output()) producers[output] = &node;
  }
  producers.erase("");
  std::vector<const onnx::NodeProto*> sorted;
  std::set<const onnx::NodeProto*> seen;
  std::vector<std::pair<const onnx::NodeProto*, size_t>> open;  // With the names below its own.
  while (!names.empty() || !open.empty()) {
    if (!open.empty() && open.back().second == names.size()) {
      sorted.push_back(open.back().first);
      open.pop_back();
      continue;
    }
    const auto found = producers.find(names.back());
    names.pop_back();
    if (found == producers.end() || !seen.insert(found->second).second) continue;
    open.emplace_back(found->second, names.size());
    add_names_read(*found->second, names);
  }
  return sorted;
}

// The tensors of a graph, or of one call of a function.
struct Scope {
  const Value& operator[](std::string_view name) const {
    if (const auto found = values.find(name); found != values.end()) return found->second;
    if (parent == nullptr) throw Obstacle{text("the rows of '{}' cannot be followed", name)};
    return (*parent)[name];
  }
  Scope nested() const { return {this, opset, depth + 1, arguments}; }

  const Scope* parent;
  int opset;
  int depth;
  Attributes arguments;  // Of the function that this is in.
  std::map<std::string_view, Value> values;
};

Attributes attributes_of(const onnx::NodeProto& node, const Scope& scope) {
  Attributes attributes;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.ref_attr_name().empty()) {
      attributes[attribute.name()] = &attribute;
    } else if (const auto given = scope.arguments.find(attribute.ref_attr_name());
               given != scope.arguments.end()) {
      require(!given->second->has_g());
      attributes[attribute.name()] = given->second;
    }
  }
  return attributes;
}

class Prover {
 public:
  Prover(const onnx::ModelProto& model, const std::filesystem::path& path)
      : model_(model), path_(path) {}

  void prove(std::span<const onnx::ValueInfoProto* const> inputs) {
    Scope scope = {nullptr, standard_opset(model_), 0};
    for (const onnx::ValueInfoProto* input : inputs) {
      Value& value = scope.values[input->name()];
      for (const auto& side : input->type().tensor_type().shape().dim())
        value.shape.push_back(side.dim_value() > 0 ? Size{side.dim_value()} : symbols_.fresh());
      if (value.shape.empty() || value.shape[0].is_known())
        throw Obstacle{text("input '{}' has no batch axis", input->name())};
      value.shape[0] = Size::of_batch();
    }
    const Values outputs = run_graph(model_.graph(), std::move(scope));
    for (int i = 0; i < model_.graph().output_size(); ++i) {
      const std::string& name = model_.graph().output(i).name();
      if (outputs[i].shape.empty() || outputs[i].shape[0] != Size::of_batch())
        throw Obstacle{text("the first axis of '{}' is not that of the inputs", name)};
      if (outputs[i].depends_on_batch)
        throw Obstacle{text("'{}' depends on the number or the order of the rows", name)};
    }
  }

 private:
  Values run_graph(const onnx::GraphProto& graph, Scope scope) {
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      if (!scope.values.emplace(tensor.name(), symbols_.constant(tensor, path_)).second)
        throw Obstacle{text("'{}' is defined twice", tensor.name())};
    }
    std::vector<std::string_view> outputs;
    for (const auto& output : graph.output()) outputs.push_back(output.name());
    return run_nodes(graph.node(), outputs, scope);
  }

  Values run_nodes(const List<onnx::NodeProto>& nodes, const std::vector<std::string_view>& outputs,
                   Scope& scope) {
    constexpr int kDeepest = 32;
    constexpr Index kMostSteps = 1 << 20;  // Functions and loops can multiply them without end.
    for (const onnx::NodeProto* node : sorted_nodes(nodes, outputs)) {
      if (scope.depth > kDeepest || ++steps_ > kMostSteps)
        throw Obstacle{"its graph is too large to follow"};
      Values results = run_or_blame(*node, scope);
      for (int i = 0; i < std::min<Index>(node->output_size(), std::ssize(results)); ++i)
        scope.values[node->output(i)] = std::move(results[i]);
    }
    Values values;
    for (const std::string_view name : outputs) values.push_back(scope[name]);
    return values;
  }

  // Rules read with `at` and `value`, which throw for what is unknown or malformed.
  Values run_or_blame(const onnx::NodeProto& node, const Scope& scope) {
    const auto obstacle = [&] {
      return Obstacle{text("{} '{}' may work across rows", full_type(node),
                           node.name().empty() ? node.output(0) : node.name())};
    };
    try {
      return run_node(node, scope);
    } catch (const Unproven&) {
      throw obstacle();
    } catch (const std::out_of_range&) {
      throw obstacle();
    } catch (const std::bad_optional_access&) {
      throw obstacle();
    }
  }

  Values run_node(const onnx::NodeProto& proto, const Scope& scope) {
    std::vector<const Value*> inputs;
    for (const std::string& name : proto.input())
      inputs.push_back(name.empty() ? nullptr : &scope[name]);
    Attributes attributes = attributes_of(proto, scope);
    const Rule* rule = rule_for(proto);
    for (const onnx::FunctionProto& function : model_.functions()) {
      if (function.domain() != proto.domain() || function.name() != proto.op_type() ||
          function.overload() != proto.overload())
        continue;
      // ONNX Runtime would prefer an operator of its own.
      require(!is_standard(proto.domain()) && !proto.domain().starts_with("ai.onnx") &&
              !proto.domain().starts_with("com.microsoft"));
      return call(function, inputs, std::move(attributes), scope);
    }
    if (full_type(proto) == "If") return branch(inputs.at(0), attributes, scope);
    if (full_type(proto) == "Loop") return loop(inputs, attributes.at("body")->g(), scope);
    require(rule != nullptr);
    Node node(proto, std::move(inputs), std::move(attributes), scope.opset, symbols_);
    rule->apply(node);
    return node.finish();
  }

  Values call(const onnx::FunctionProto& function, std::span<const Value* const> inputs,
              Attributes arguments, const Scope& caller) {
    const int opset = standard_opset(function);
    require(opset == 0 || opset == caller.opset);
    Scope scope = {nullptr, caller.opset, caller.depth + 1, std::move(arguments)};
    for (const auto& fallback : function.attribute_proto())
      scope.arguments.emplace(fallback.name(), &fallback);
    for (int i = 0; i < std::min<Index>(function.input_size(), std::ssize(inputs)); ++i) {
      if (inputs[i] != nullptr) scope.values[function.input(i)] = *inputs[i];
    }
    return run_nodes(function.node(), {function.output().begin(), function.output().end()}, scope);
  }

  // What holds for both. They must have the same batch axis.
  Value either(const Value& a, const Value& b) {
    require(a.rank() == b.rank() && a.outer == b.outer);
    Value value = {a.shape, a.outer, a.depends_on_batch || b.depends_on_batch};
    for (Index i = 0; i < a.rank(); ++i) {
      if (a.shape[i] == b.shape[i]) continue;
      require(!a.shape[i].has_batch() && !b.shape[i].has_batch());
      value.shape[i] = symbols_.fresh();
    }
    return symbols_.with_numbers(std::move(value));
  }

  Values branch(const Value* condition, const Attributes& attributes, const Scope& scope) {
    require(condition != nullptr && condition->is_shared());
    const auto run = [&](bool is_true) {
      return run_graph(attributes.at(is_true ? "then_branch" : "else_branch")->g(), scope.nested());
    };
    const Size& truth = condition->numbers.value().at(0);
    if (truth.is_known()) return run(!truth.is(0));
    Values values = run(true);
    const Values others = run(false);
    for (size_t i = 0; i < values.size(); ++i) values[i] = either(values[i], others.at(i));
    return values;
  }

  // By induction: the carried values keep their shapes, and all rows take the same number of steps.
  Values loop(const std::vector<const Value*>& inputs, const onnx::GraphProto& body,
              const Scope& scope) {
    constexpr int kControls = 2;  // The count of steps, and the condition.
    require(body.input_size() == std::ssize(inputs) && body.input_size() >= kControls);
    Scope inner = scope.nested();
    Values carried;
    for (int i = 0; i < body.input_size(); ++i) {
      const Value input = inputs[i] != nullptr ? *inputs[i] : Value{};
      require(i < kControls ? input.is_shared() : !input.depends_on_batch);
      const Value& any_step = inner.values[body.input(i).name()] = either(input, input);
      if (i >= kControls) carried.push_back(any_step);
    }
    Values results = run_graph(body, std::move(inner));
    require(results.size() > carried.size() && results.front().is_shared());
    results.erase(results.begin());
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_carried = i < carried.size();
      require(!results[i].depends_on_batch &&
              (!is_carried || results[i].shape == carried[i].shape));
      if (!is_carried) results[i].shape.insert(results[i].shape.begin(), symbols_.fresh());
      results[i] = either(results[i], is_carried ? carried[i] : results[i]);
    }
    return results;
  }

  const onnx::ModelProto& model_;
  const std::filesystem::path& path_;
  Symbols symbols_;
  Index steps_ = 0;
};

}  // namespace
}  // namespace tilewise::batch_axis

namespace tilewise {

std::string possible_batch_mixing(const onnx::ModelProto& model, const std::filesystem::path& path,
                                  std::span<const onnx::ValueInfoProto* const> inputs) try {
  batch_axis::Prover(model, path).prove(inputs);
  return "";
} catch (const batch_axis::Obstacle& obstacle) {
  return obstacle.clause;
}

}  // namespace tilewise
