// cuDNN's graph API, for a convolution and the pointwise operations after it.

#include <numeric>

#include "cudnn_engines.hpp"
#include "memory/budget.hpp"

using namespace tilewise;
using namespace tilewise::cuda;

namespace {

struct Object : Descriptor {
  // For a ranking, all its entries. For a configuration, an engine or a plan, just its own.
  std::vector<EngineConfig> configs;
  std::shared_ptr<const Descriptor> graph;
};

Object& object_at(void* pointer) { return *static_cast<Object*>(pointer); }

cudnnTensorStruct tensor_of(const Descriptor& tensor) {
  const auto dims = tensor.all<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const auto strides = tensor.all<Index>(CUDNN_ATTR_TENSOR_STRIDES);
  expect(dims.size() == strides.size(), "a tensor lacks a stride");
  const auto axes = static_cast<int>(dims.size());
  return {tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE), axes,
          five_of(axes, std::vector<int>(dims.begin(), dims.end()).data()),
          five_of(axes, std::vector<int>(strides.begin(), strides.end()).data())};
}

// The convolution that an operation graph begins with.
struct ConvOperation {
  explicit ConvOperation(const Descriptor& graph)
      : all(graph.children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Descriptor& first = all.at(0);
    const bool is_forward = first.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
    const auto child = [&](auto forward, auto backward) {
      return &first.child(is_forward ? forward : backward);
    };
    x = child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X);
    w = child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW);
    y = child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY);
    const Descriptor& window = *child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC);
    convolver = {is_forward ? Convolver::Result::y : Convolver::Result::w,
                 1,
                 tensor_of(*x),
                 {tensor_of(*w)},
                 {},
                 tensor_of(*y)};
    convolver.layer.groups = convolver.x.sides[1] / convolver.w.sides[1];
    expect(convolver.x.sides[0] == convolver.y.sides[0] &&
               convolver.y.sides[1] == convolver.w.sides[0] &&
               convolver.x.sides[1] % convolver.w.sides[1] == 0 &&
               convolver.x.type == convolver.w.type,
           "tensors differ in samples, channels or type");
    const int axes = convolver.x.axes - 2;
    for (int i = 0; i < axes; ++i) {
      const int a = 3 - axes + i;
      const auto of = [&](cudnnBackendAttributeName_t name) {
        return window.all<Index>(name).at(i);
      };
      const SlidingWindow& own = convolver.layer.windows[a] = {
          convolver.w.sides[2 + a], of(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
          of(CUDNN_ATTR_CONVOLUTION_DILATIONS), of(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
          of(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)};
      expect(own.pad_begin >= 0 && own.pad_end >= 0 &&
                 own.count(convolver.x.sides[2 + a]) == convolver.y.sides[2 + a],
             "the output has the wrong size");
    }
  }

  std::span<const Descriptor> pointwise() const { return std::span(all).subspan(1); }

  const std::vector<Descriptor>& all;
  const Descriptor *x, *w, *y;
  Convolver convolver{};
};

// What must not be used comes first, and then what fails.
std::vector<EngineConfig> ranking_of(const Descriptor& heuristics) {
  using enum EngineConfig::Failure;
  const ConvOperation operation(heuristics.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  if (Machine::is_h100()) return ranking_on_h100(heuristics);
  if (Machine::is_set("no-engines") ||
      (Machine::is_set("unfused") && !operation.pointwise().empty()))
    return {};
  if (heuristics.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE) ==
      CUDNN_HEUR_MODE_FALLBACK)
    return {{}};
  const auto& [result, algorithm, x, w, layer, y] = operation.convolver;
  const Index copy = Index{x.sides[0]} * x.strides[0] * 2;
  std::vector<EngineConfig> found = {{.compiles_at_run_time = true},
                                     {.number = 0},
                                     {{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                                     {{CUDNN_NUMERICAL_NOTE_WINOGRAD}},
                                     {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, 0, false, to_build},
                                     {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, 0, false, to_run},
                                     {{}, kGiB}};
  const bool is_aligned =
      operation.x->one<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == kVectorAlignment;
  if (is_aligned && w.sides[0] % 4 == 0 && w.sides[1] % 4 == 0)
    found.push_back({{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, 256});
  found.push_back({{}, copy});
  return found;
}

void execute(const Descriptor& graph, bool uses_tensor_cores, const Descriptor& pack) {
  const auto address_for = [&](const Descriptor& tensor) {
    const auto ids = pack.all<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const Address address =
        pack.all<Address>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
            .at(std::ranges::find(ids, tensor.one<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID)) -
                ids.begin());
    expect(address % tensor.one<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
           "an operand is misaligned");
    return address;
  };
  ConvOperation operation(graph);
  Convolver& convolver = operation.convolver;
  convolver.layer.math = uses_tensor_cores ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
  const bool is_forward = convolver.result == Convolver::Result::y;
  std::vector<double> values =
      convolver.sums(address_for(*operation.x), is_forward ? address_for(*operation.w) : 0,
                     is_forward ? 0 : address_for(*operation.y));
  const Descriptor* result = is_forward ? operation.y : operation.w;
  for (const Descriptor& next : operation.pointwise()) {
    result = &next.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    if (!next.children.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) {
      for (double& value : values) value = std::fmax(value, 0);  // It may lose a NaN.
      continue;
    }
    const Descriptor& other = next.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    cudnnTensorStruct broadcast = tensor_of(other);
    for (size_t a = 0; a < broadcast.sides.size(); ++a) {
      if (std::exchange(broadcast.sides[a], convolver.y.sides[a]) == 1) broadcast.strides[a] = 0;
    }
    std::ranges::transform(values, gathered(broadcast, address_for(other), false), values.begin(),
                           std::plus());
  }
  scatter(values, tensor_of(*result), address_for(*result));
}

template <class T>
void give(const std::vector<T>& values, Index most, Index* count, void* to) {
  *count = std::ssize(values);
  std::copy_n(values.begin(), std::min(most, *count), static_cast<T*>(to));
}

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, void** made) {
  *made = new Object{{type}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* made) {
  delete &object_at(made);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Object& own = object_at(descriptor);
  expect(!own.is_final && count > 0, "an attribute is set too late, or to nothing");
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* bytes = static_cast<const std::byte*>(values);
    own.values[name] = {type, {bytes, bytes + count * size_of_attribute(type)}};
    return CUDNN_STATUS_SUCCESS;
  }
  for (void* pointer : std::span(static_cast<void* const*>(values), count)) {
    const Object& child = object_at(pointer);
    expect(child.is_final, "a descriptor is used before it is finalised");
    own.children[name].push_back(child);
    own.configs = child.configs;
    own.graph = child.graph;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  Object& own = object_at(descriptor);
  own.is_final = true;
  if (own.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    return cudnn_call(
        [&](Machine&) {
          return own.configs.at(0).failure == EngineConfig::Failure::to_build
                     ? CUDNN_STATUS_INTERNAL_ERROR
                     : CUDNN_STATUS_SUCCESS;
        },
        true);
  }
  if (own.type != CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  return cudnn_call(
      [&](Machine& machine) {
        ++machine.probe.queries;
        own.graph = std::make_shared<Descriptor>(own.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
        own.configs = ranking_of(own);
      },
      true);
}

cudnnStatus_t cudnnBackendGetAttribute(void* const descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t* count, void* values) {
  const Object& own = object_at(descriptor);
  expect(own.is_final, "a descriptor is read before it is finalised");
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    *count = most > 0 ? std::min(most, std::ssize(own.configs)) : std::ssize(own.configs);
    for (Index i = 0; i < std::min(most, *count); ++i) {
      Object& child = object_at(static_cast<void**>(values)[i]);
      child = {{.type = child.type, .is_final = true}, {own.configs[i]}, own.graph};
    }
    return CUDNN_STATUS_SUCCESS;
  }
  const EngineConfig& config = own.configs.at(0);
  if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) give(std::vector{config.number}, most, count, values);
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) give(config.notes, most, count, values);
  if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE)
    give(std::vector(config.compiles_at_run_time ? 1 : 0, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION),
         most, count, values);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
    give(std::vector{config.workspace_bytes}, most, count, values);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* variant_pack) {
  const EngineConfig& config = object_at(plan).configs.at(0);
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::ranges::count(config.notes, note) > 0;
  };
  expect(config.number != 0 && !config.compiles_at_run_time &&
             !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !has(CUDNN_NUMERICAL_NOTE_WINOGRAD),
         "an engine is slow, not deterministic, or inexact");
  if (config.failure == EngineConfig::Failure::to_run) return CUDNN_STATUS_EXECUTION_FAILED;
  return cudnn_call(
      [&](Machine& machine) {
        const Descriptor pack = object_at(variant_pack);
        const bool uses_tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
        ++machine.probe.launches[uses_tensor_cores ? "cuDNN on tensor cores" : "cuDNN"];
        const auto workspace = pack.one<Address>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
        expect(workspace % kVectorAlignment == 0, "a workspace is misaligned");
        machine.stream(handle->stream)
            .pending.emplace_back(
                [=, graph = object_at(plan).graph, bytes = config.workspace_bytes] {
                  if (bytes > 0) std::memset(host_pointer(workspace, bytes), 0xFF, bytes);
                  execute(*graph, uses_tensor_cores, pack);
                });
      },
      true);
}
