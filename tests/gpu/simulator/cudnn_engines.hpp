#pragma once

#include <cstring>
#include <memory>

#include "convolver.hpp"

namespace tilewise::cuda {

inline size_t size_of_attribute(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE
             ? sizeof(Index)
             : sizeof(int);
}

/// A backend descriptor of cuDNN's graph API.
struct Descriptor {
  template <class T>
  std::vector<T> all(cudnnBackendAttributeName_t name) const {
    expect(values.contains(name), "a descriptor lacks an attribute");
    const std::vector<std::byte>& bytes = values.at(name).second;
    std::vector<T> found(bytes.size() / sizeof(T));
    std::memcpy(found.data(), bytes.data(), bytes.size());
    return found;
  }
  template <class T>
  T one(cudnnBackendAttributeName_t name) const {
    return all<T>(name).at(0);
  }
  const Descriptor& child(cudnnBackendAttributeName_t name) const {
    return children.at(name).at(0);
  }

  cudnnBackendDescriptorType_t type{};
  std::map<cudnnBackendAttributeName_t,
           std::pair<cudnnBackendAttributeType_t, std::vector<std::byte>>>
      values;
  std::map<cudnnBackendAttributeName_t, std::vector<Descriptor>> children;
  bool is_final = false;
};

/// One entry of cuDNN's ranking for an operation graph.
struct EngineConfig {
  enum class Failure { none, to_build, to_run };

  std::vector<cudnnBackendNumericalNote_t> notes;
  Index workspace_bytes = 0;
  bool compiles_at_run_time = false;
  Failure failure = Failure::none;
  Index number = 1;  ///< The engine's. Number 0 is a naive kernel.
};

/// Asks the real cuDNN, which can rank its engines for a GPU that it is only given the properties
/// of.
std::vector<EngineConfig> ranking_on_h100(const Descriptor& heuristics);

}  // namespace tilewise::cuda
