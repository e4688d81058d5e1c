#pragma once

#include "backend/cuda/queue.hpp"

// Convolutions through cuDNN's graph API.

namespace tilewise::cuda {

/// One convolution, with what is fused after it. cuDNN builds an execution plan for each.
struct CudnnGraph {
  /// Dimensions are in the order N, C and the spatial ones, whatever the layout in memory.
  struct TensorSpec {
    DType dtype = DType::f32;
    std::vector<Index> dims;
    std::vector<Index> strides;  ///< In elements.
    Index alignment = kVectorAlignment;

    auto operator<=>(const TensorSpec&) const = default;
  };
  enum class TensorCores { forbidden, allowed, required };

  /// If so it computes w from x and y. Otherwise y = relu(convolution(x, w) + addend + bias).
  bool is_weight_gradient = false;
  TensorSpec x, w, y;
  std::optional<TensorSpec> addend;
  bool has_bias = false;  ///< It has y's type. An addend or a ReLU needs one.
  bool has_relu = false;
  std::vector<Index> pad_begin, pad_end, strides, dilations;
  TensorCores tensor_cores = TensorCores::forbidden;

  auto operator<=>(const CudnnGraph&) const = default;
};

struct CudnnOperands {
  Address x = 0, w = 0, y = 0, addend = 0, bias = 0;
  Address workspace = 0;
  Index workspace_bytes = 0;
};

// Only precompiled, deterministic engines that sum in float32 count. None may use a Winograd or
// Fourier transform, which would spread an outlier's rounding error past its receptive field.

bool has_engine(Queue& queue, const CudnnGraph& graph);
/// Queues the graph on the first engine of cuDNN's ranking that fits the workspace and accepts the
/// call. Returns false if there is none. `prepare` queues what must come first, once there is an
/// engine. The process keeps the execution plan.
bool try_to_run(Queue& queue, const CudnnGraph& graph, const CudnnOperands& operands,
                const std::function<void()>& prepare);

}  // namespace tilewise::cuda
