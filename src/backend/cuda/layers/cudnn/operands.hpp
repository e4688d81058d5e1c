#pragma once

#include "backend/cuda/layers/algorithms.hpp"
#include "backend/cuda/layers/conv_terms.hpp"
#include "backend/cuda/libraries/cudnn_graph.hpp"

// cuDNN's fast engines take dense, channels-last tensors. The rows of a ring buffer are that if
// they are as wide as it is, so they are used in place, with the epilogue fused. Any other operand
// goes through the workspace. If that is too small, the call is halved.

namespace tilewise::cuda {

using TensorCores = CudnnGraph::TensorCores;
using Window = std::array<SlidingWindow, 3>;

inline constexpr Index kOperandAlignment = 256;

/// What cuDNN is given at a precision. Tensor cores load 16 bytes of channels at a time.
struct Format {
  Format(Precision precision, int groups)
      : dtype(operand_type_of(precision)),
        uses_tensor_cores(precision != Precision::fp32),
        multiple(uses_tensor_cores && groups == 1
                     ? static_cast<int>(kVectorAlignment / size_of(dtype))
                     : 1) {}

  int padded(int channels) const { return filters().padded(channels); }
  bool suits(DType stored, int channels) const {
    return stored == dtype && channels == padded(channels);
  }
  bool takes_in_place(const Tensor& tensor, int batch) const {
    return suits(tensor.dtype, tensor.channels) && tensor.is_dense(batch);
  }
  bool takes_in_place(const View& view) const {
    return takes_in_place(Tensor::of(view), view.batch);
  }
  FilterLayout filters() const { return {dtype, false, multiple}; }
  Index bytes(int channels, const Box& box, int batch = 1) const {
    return round_up(batch * box.volume() * padded(channels) * size_of(dtype), kOperandAlignment);
  }
  /// Any engine will do for operands that are as regular as they can be made.
  TensorCores tensor_cores(bool is_last_resort) const {
    if (!uses_tensor_cores) return TensorCores::forbidden;
    return is_last_resort ? TensorCores::allowed : TensorCores::required;
  }

  DType dtype;
  bool uses_tensor_cores;
  int multiple;
};

/// Hands out a workspace from its start. cuDNN gets the rest.
struct Workspace {
  Address take(Index count) {
    bytes -= count;
    return std::exchange(next, next + count);
  }
  View take(const Format& format, int channels, const Box& box, int batch) {
    return View::dense(as_pointer(take(format.bytes(channels, box, batch))), format.dtype,
                       format.padded(channels), box, batch);
  }

  Address next;
  Index bytes;
};

/// Returns the positions under the windows of a box, padding included.
Box covered_by(const Window& window, const Box& out);
/// Describes a dense tensor. Without `has_depth`, its planes count as samples.
CudnnGraph::TensorSpec spec_of(const Tensor& tensor, Index samples, bool has_depth);
/// `x` lies within what `y` covers, and the rest of that is padding.
CudnnGraph graph_of(const Window& window, const View& x, const Tensor& w, const View& y);
void pack_unless_same(const Queue& queue, const View& from, const View& to);
/// Calls `run` with each half of a call, and its first sample. They are cut along the slowest axis,
/// to stay dense.
void halve(const View& x, const View& y,
           const std::function<void(const View&, const View&, Index)>& run);

/// Runs a layer, given its inputs, its output and a workspace.
using CudnnLayer = std::function<void(Inputs, const View&, const Workspace&)>;
/// The operator must outlive the result.
CudnnLayer forward_layer(Queue& queue, const Convolution& op, const Format& format,
                         Constants& constants);
CudnnLayer weight_gradient_layer(Queue& queue, const ConvBackwardWeights& op, const Format& format);

/// Whether it is a transposed convolution within planes, whose windows abut, on tensor cores.
bool is_upsampling(const Layer& layer, const Format& format);
CudnnLayer upsampling_layer(Queue& queue, const Convolution& op, const Format& format,
                            Constants& constants);

}  // namespace tilewise::cuda
