#include <dlfcn.h>

#include "cudnn_engines.hpp"

namespace tilewise::cuda {
namespace {

constexpr std::string_view kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
  "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
  "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "totalGlobalMem": 85029158912, "l2CacheSize": 52428800, "smClockRateKHz": 1980000,
  "memClockRateKHz": 2619000})";

void* real(const char* name) {
  static void* library = dlopen(TILEWISE_CUDNN_LIBRARY, RTLD_LAZY | RTLD_DEEPBIND);
  expect(library != nullptr, "the real cuDNN cannot be loaded");
  return dlsym(library, name);
}
#define TILEWISE_REAL(name) reinterpret_cast<decltype(&(name))>(real(#name))

// The real descriptors of one query.
class Query {
 public:
  Query() = default;
  Query(const Query&) = delete;
  ~Query() {
    for (; !made_.empty(); made_.pop_back())
      TILEWISE_REAL(cudnnBackendDestroyDescriptor)(made_.back());
  }

  void* create(cudnnBackendDescriptorType_t type) {
    check(TILEWISE_REAL(cudnnBackendCreateDescriptor)(type, &made_.emplace_back()));
    return made_.back();
  }
  static void set(void* to, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  size_t count, const void* values) {
    check(
        TILEWISE_REAL(cudnnBackendSetAttribute)(to, name, type, static_cast<Index>(count), values));
  }
  static void* finalized(void* descriptor) {
    check(TILEWISE_REAL(cudnnBackendFinalize)(descriptor));
    return descriptor;
  }

  // The result is not finalised.
  void* copy_of(const Descriptor& descriptor) {
    void* made = create(descriptor.type);
    for (const auto& [name, value] : descriptor.values) {
      const auto& [type, bytes] = value;
      if (type != CUDNN_TYPE_HANDLE)
        set(made, name, type, bytes.size() / size_of_attribute(type), bytes.data());
    }
    for (const auto& [name, children] : descriptor.children) {
      std::vector<void*> copies;
      for (const Descriptor& child : children) copies.push_back(finalized(copy_of(child)));
      set(made, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, copies.size(),
          static_cast<void*>(copies.data()));
    }
    return made;
  }

  template <class T>
  static std::vector<T> get(void* from, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, std::vector<T> values) {
    Index count = 0;
    check(TILEWISE_REAL(cudnnBackendGetAttribute)(from, name, type, std::ssize(values), &count,
                                                  static_cast<void*>(values.data())));
    values.resize(std::min(count, std::ssize(values)));
    return values;
  }
  std::vector<void*> children(void* from, cudnnBackendAttributeName_t name,
                              cudnnBackendDescriptorType_t type, size_t most) {
    std::vector<void*> empty(most);
    for (void*& child : empty) child = create(type);
    return get(from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, empty);
  }

 private:
  static void check(cudnnStatus_t status) {
    std::array<char, 512> words{};
    if (status != CUDNN_STATUS_SUCCESS)
      TILEWISE_REAL(cudnnGetLastErrorString)(words.data(), words.size());
    expect(status == CUDNN_STATUS_SUCCESS, words.data());
  }

  std::vector<void*> made_;
};

}  // namespace

std::vector<EngineConfig> ranking_on_h100(const Descriptor& heuristics) {
  constexpr size_t kMost = 64;
  Query query;
  void* gpu = query.create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  Query::set(gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size() + 1,
             kH100.data());
  Query::finalized(gpu);
  void* ranking = query.copy_of(heuristics);
  Query::set(ranking, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
             static_cast<void*>(&gpu));
  std::vector<EngineConfig> found;
  for (void* config : query.children(Query::finalized(ranking), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMost)) {
    void* engine =
        query.children(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
            .at(0);
    const auto behaviour =
        Query::get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                   std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
    found.push_back(
        {Query::get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                    std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT)),
         Query::get(config, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                    std::vector<Index>(1))
             .at(0),
         std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0,
         EngineConfig::Failure::none,
         Query::get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, std::vector<Index>(1))
             .at(0)});
  }
  return found;
}

}  // namespace tilewise::cuda
