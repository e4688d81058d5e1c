#include "backend/cuda/libraries/cudnn_graph.hpp"

#include <list>
#include <map>
#include <mutex>

#include "backend/cuda/libraries/cudnn.hpp"

namespace tilewise::cuda {
namespace {

// A server that meets ever new sizes must not keep ever more plans.
constexpr size_t kMostPlans = 4096;

// It takes any graph, so it would hide that packing or halving a call finds a fast engine.
constexpr Index kNaiveEngine = 0;

enum Id : Index { kInput = 1, kFilters, kOutput, kAddend, kBias, kFirstVirtual };

template <class T>
constexpr cudnnBackendAttributeType_t kAttributeType = CUDNN_TYPE_BACKEND_DESCRIPTOR;
#define TILEWISE_ATTRIBUTE_TYPE(Type, kName) \
  template <>                                \
  constexpr cudnnBackendAttributeType_t kAttributeType<Type> = kName;
TILEWISE_ATTRIBUTE_TYPE(Index, CUDNN_TYPE_INT64)
TILEWISE_ATTRIBUTE_TYPE(bool, CUDNN_TYPE_BOOLEAN)
TILEWISE_ATTRIBUTE_TYPE(float, CUDNN_TYPE_FLOAT)
TILEWISE_ATTRIBUTE_TYPE(Address, CUDNN_TYPE_VOID_PTR)
TILEWISE_ATTRIBUTE_TYPE(cudnnHandle_t, CUDNN_TYPE_HANDLE)
TILEWISE_ATTRIBUTE_TYPE(cudnnDataType_t, CUDNN_TYPE_DATA_TYPE)
TILEWISE_ATTRIBUTE_TYPE(cudnnConvolutionMode_t, CUDNN_TYPE_CONVOLUTION_MODE)
TILEWISE_ATTRIBUTE_TYPE(cudnnPointwiseMode_t, CUDNN_TYPE_POINTWISE_MODE)
TILEWISE_ATTRIBUTE_TYPE(cudnnNanPropagation_t, CUDNN_TYPE_NAN_PROPOGATION)
TILEWISE_ATTRIBUTE_TYPE(cudnnBackendHeurMode_t, CUDNN_TYPE_HEUR_MODE)
TILEWISE_ATTRIBUTE_TYPE(cudnnBackendNumericalNote_t, CUDNN_TYPE_NUMERICAL_NOTE)
TILEWISE_ATTRIBUTE_TYPE(cudnnBackendBehaviorNote_t, CUDNN_TYPE_BEHAVIOR_NOTE)
#undef TILEWISE_ATTRIBUTE_TYPE

// Thrown if cuDNN does not support what a descriptor asks for.
struct Refusal {};

// One of cuDNN's backend descriptors. It keeps those that it refers to alive.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    void* made = nullptr;
    cudnn().cudnnBackendCreateDescriptor(type, &made);
    own_ = {made, cudnn().cudnnBackendDestroyDescriptor.unchecked};
  }

  void* get() const { return own_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, const T& value) {
    return set(name, &value, 1);
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<T>& values) {
    return set(name, values.data(), std::ssize(values));
  }
  Descriptor& finalize() {
    check(cudnn().cudnnBackendFinalize, get());
    return *this;
  }

  // Fills at most `count` values, and returns how many there are.
  template <class T>
  Index read(cudnnBackendAttributeName_t name, T* values, Index count) const {
    Index found = 0;
    check(cudnn().cudnnBackendGetAttribute, get(), name, kAttributeType<T>, count, &found,
          static_cast<void*>(values));
    return found;
  }
  template <class Note>
  std::vector<Note> notes(cudnnBackendAttributeName_t name, Note count) const {
    std::vector<Note> found(count);
    found.resize(std::min<Index>(read(name, found.data(), count), count));
    return found;
  }
  std::vector<Descriptor> children(cudnnBackendAttributeName_t name,
                                   cudnnBackendDescriptorType_t type, Index most) const {
    std::vector<Descriptor> found;
    std::vector<void*> pointers;
    while (std::ssize(found) < most) pointers.push_back(found.emplace_back(type).get());
    if (most > 0)
      found.erase(found.begin() + std::min(read(name, pointers.data(), most), most), found.end());
    for (Descriptor& child : found) child.needed_.push_back(std::make_shared<Descriptor>(*this));
    return found;
  }

 private:
  static void check(const auto& function, auto... arguments) {
    const cudnnStatus_t status = function.unchecked(arguments...);
    if (is_unsupported(status)) throw Refusal();
    function.check(status);
  }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, const T* values, Index count) {
    check(cudnn().cudnnBackendSetAttribute, get(), name, kAttributeType<T>, count,
          static_cast<const void*>(values));
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor* values, Index count) {
    std::vector<void*> pointers;
    for (const Descriptor& value : std::span(values, count)) {
      pointers.push_back(value.get());
      needed_.push_back(std::make_shared<Descriptor>(value));
    }
    return set(name, pointers);
  }

  std::vector<std::shared_ptr<const Descriptor>> needed_;
  std::shared_ptr<void> own_;
};

cudnnHandle_t handle_of(Queue& queue) {
  cudnnHandle_t& handle = queue.libraries().cudnn;
  if (handle == nullptr) cudnn().cudnnCreate(&handle);
  cudnn().cudnnSetStream(handle, queue.handle());
  return handle;
}

Descriptor tensor_of(const CudnnGraph::TensorSpec& spec, Index id) {
  const cudnnDataType_t type = spec.dtype == DType::f32   ? CUDNN_DATA_FLOAT
                               : spec.dtype == DType::f16 ? CUDNN_DATA_HALF
                                                          : CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, spec.dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, spec.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, spec.alignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, id >= kFirstVirtual)
      .finalize();
}

Descriptor convolution_of(const CudnnGraph& graph, const Descriptor& y) {
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(graph.strides))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, graph.pad_begin)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, graph.pad_end)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, graph.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, graph.strides)
      .finalize();
  if (graph.is_weight_gradient) {
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, tensor_of(graph.x, kInput))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, tensor_of(graph.w, kFilters))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, y)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, window)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 1.0F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 0.0F)
        .finalize();
  }
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensor_of(graph.x, kInput))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensor_of(graph.w, kFilters))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F)
      .finalize();
}

// Adds `other`, or without one applies ReLU.
Descriptor pointwise_of(const Descriptor& x, const std::optional<Descriptor>& other,
                        const Descriptor& y) {
  Descriptor mode(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  mode.set(CUDNN_ATTR_POINTWISE_MODE, other ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
  if (!other) mode.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, mode.finalize())
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  if (other) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *other);
  return operation.finalize();
}

Descriptor operations_of(cudnnHandle_t handle, const CudnnGraph& graph) {
  std::vector<std::optional<Descriptor>> others;  // For each pointwise operation.
  if (graph.addend) others.emplace_back(tensor_of(*graph.addend, kAddend));
  if (graph.has_bias) {
    const Index channels = graph.y.dims[1];
    CudnnGraph::TensorSpec bias = {graph.y.dtype, std::vector<Index>(graph.y.dims.size(), 1),
                                   std::vector(graph.y.dims.size(), channels)};
    std::swap(bias.dims[1], bias.strides[1]);
    others.emplace_back(tensor_of(bias, kBias));
  }
  if (graph.has_relu) others.emplace_back();

  CudnnGraph::TensorSpec sums = graph.y;
  sums.dtype = DType::f32;
  std::vector<Descriptor> results;
  while (results.size() < others.size())
    results.push_back(tensor_of(sums, kFirstVirtual + std::ssize(results)));
  results.push_back(tensor_of(graph.y, kOutput));
  std::vector operations = {convolution_of(graph, results.front())};
  for (size_t i = 0; i < others.size(); ++i)
    operations.push_back(pointwise_of(results[i], others[i], results[i + 1]));
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
      .finalize();
}

bool is_admissible(const Descriptor& config, CudnnGraph::TensorCores tensor_cores) {
  using enum CudnnGraph::TensorCores;
  const Descriptor engine =
      config.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  Index number = 0;
  engine.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &number, 1);
  if (number == kNaiveEngine) return false;
  const auto notes =
      engine.notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::ranges::count(notes, note) > 0;
  };
  const auto behaviour =
      engine.notes(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0 &&
         std::ranges::none_of(
             std::array{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
                        CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC},
             has) &&
         tensor_cores != (has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ? forbidden : required);
}

// Goes through cuDNN's ranking of its engines' configurations, and then through its fallbacks.
class Engines {
 public:
  std::optional<Descriptor> next(cudnnHandle_t handle, const CudnnGraph& graph) {
    while (!configs_.empty() || queries_ < std::size(kQueries)) {
      try {
        if (configs_.empty()) list_configs(handle, graph, kQueries[queries_++]);
        if (configs_.empty()) continue;
        Descriptor config = std::move(configs_.front());
        configs_.pop_front();
        if (is_admissible(config, graph.tensor_cores)) return config;
      } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): the next one is tried.
      }
    }
    return std::nullopt;
  }

 private:
  struct Query {
    cudnnBackendHeurMode_t mode;
    Index most;
  };
  // Each result takes cuDNN 60 µs, and one of the first usually serves.
  static constexpr Query kQueries[] = {
      {CUDNN_HEUR_MODE_A, 4}, {CUDNN_HEUR_MODE_A, 256}, {CUDNN_HEUR_MODE_FALLBACK, 256}};

  void list_configs(cudnnHandle_t handle, const CudnnGraph& graph, const Query& query) {
    Descriptor ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    ranking.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations_of(handle, graph))
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, query.mode)
        .finalize();
    const Index count = ranking.read<void*>(CUDNN_ATTR_ENGINEHEUR_RESULTS, nullptr, 0);
    std::ranges::move(
        ranking.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                         std::min(count, query.most)),
        std::back_inserter(configs_));
  }

  size_t queries_ = 0;
  std::list<Descriptor> configs_;
};

// Returns nothing if the engine fails, for whatever reason, or needs more workspace.
std::optional<Descriptor> plan_of(cudnnHandle_t handle, const Descriptor& config,
                                  Index most_bytes) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  if (cudnn().cudnnBackendFinalize.unchecked(plan.get()) != CUDNN_STATUS_SUCCESS)
    return std::nullopt;
  Index bytes = 0;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &bytes, 1);
  return bytes <= most_bytes ? std::optional(plan) : std::nullopt;
}

Descriptor variant_pack_of(const CudnnOperands& operands) {
  const auto& [x, w, y, addend, bias, workspace, bytes] = operands;
  std::vector<Index> ids;
  std::vector<Address> addresses;
  for (const auto& [id, address] :
       {std::pair{kInput, x}, {kFilters, w}, {kOutput, y}, {kAddend, addend}, {kBias, bias}}) {
    if (address == 0) continue;
    ids.push_back(id);
    addresses.push_back(address);
  }
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)
      .finalize();
}

// Only one thread at a time may execute a plan.
struct PlanCache {
  struct Entry {
    Engines engines;
    std::optional<Descriptor> plan;
  };
  std::mutex mutex;
  std::map<std::pair<CudnnGraph, Index>, Entry> entries;  // By the limit on the workspace too.
  std::map<CudnnGraph, bool> has_engine;
};

}  // namespace

bool has_engine(Queue& queue, const CudnnGraph& graph) {
  const Gpu::ScopedContext use(queue.gpu());
  auto& cache = queue.gpu().state<PlanCache>();
  const std::lock_guard lock(cache.mutex);
  if (!cache.has_engine.contains(graph))
    cache.has_engine.emplace(graph, Engines().next(handle_of(queue), graph).has_value());
  return cache.has_engine[graph];
}

bool try_to_run(Queue& queue, const CudnnGraph& graph, const CudnnOperands& operands,
                const std::function<void()>& prepare) {
  const Gpu::ScopedContext use(queue.gpu());
  cudnnHandle_t handle = handle_of(queue);
  auto& cache = queue.gpu().state<PlanCache>();
  const std::lock_guard lock(cache.mutex);
  if (cache.entries.size() > kMostPlans) {
    queue.gpu().synchronize();
    cache.entries.clear();
  }
  const std::pair key(graph, operands.workspace_bytes);
  auto& [engines, plan] = cache.entries[key];
  try {
    for (;; plan.reset()) {
      while (!plan) {
        const std::optional<Descriptor> config = engines.next(handle, graph);
        if (!config) return false;
        plan = plan_of(handle, *config, operands.workspace_bytes);
      }
      prepare();
      const cudnnStatus_t status = cudnn().cudnnBackendExecute.unchecked(
          handle, plan->get(), variant_pack_of(operands).get());
      if (status == CUDNN_STATUS_SUCCESS) return true;
      if (!is_unsupported(status)) queue.synchronize();  // It throws if the GPU itself has failed.
    }
  } catch (const Refusal&) {
    return false;
  } catch (...) {
    cache.entries.erase(key);  // The failure may have cut the list of engines short.
    throw;
  }
}

}  // namespace tilewise::cuda
