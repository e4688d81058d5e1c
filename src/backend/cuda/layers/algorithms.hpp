#pragma once

#include "backend/cuda/queue.hpp"

// The GPU's algorithms for each kind of layer, and the launches that run them.

namespace tilewise::cuda {

/// The first needs no workspace.
std::vector<AlgorithmInfo> algorithms_for(Queue& queue, const Layer& layer);
Launches launches_for(Queue& queue, const Layer& layer, Algorithm algorithm, Constants& constants);

/// The type that the tensor cores are given at this precision.
constexpr DType operand_type_of(Precision precision) {
  return precision == Precision::fp16 || precision == Precision::fast ? DType::f16
         : precision == Precision::bf16                               ? DType::bf16
                                                                      : DType::f32;
}
/// Returns the type of an input, or at `layer.inputs`, of the output.
inline DType dtype_of(const Layer& layer, int operand) {
  return layer.dtypes.empty() ? DType::f32 : layer.dtypes[operand];
}
/// Whether it is a Convolution of one group in which each output pixel reads one input pixel: 1 x
/// 1, or transposed with a kernel as large as its stride.
bool has_one_tap_per_output(const Layer& layer);
/// For a Convolution or a ConvBackwardWeights.
double macs_per_pixel(const Layer& layer);
/// Returns the time to read a pixel's inputs and to write it.
double seconds_to_stream_pixel(const Gpu& gpu, const Layer& layer);

// Our own kernels for a Convolution or a ConvBackwardWeights.

inline constexpr Algorithm kDirect = "direct";
AlgorithmInfo direct_algorithm(Queue& queue, const Layer& layer);
Launches direct_launches(Queue& queue, const Layer& layer, Constants& constants);

// The same layers on cuDNN, with operands of a precision. Where the layer's tensors have that
// precision's type, cuDNN reads and writes their ring buffers in place.

/// By Precision.
inline constexpr Algorithm kCudnn[] = {"cudnn", "cudnn-bf16", "cudnn-tf32", "cudnn-fp16"};
/// Returns nothing if cuDNN has no engine for the layer.
std::optional<AlgorithmInfo> cudnn_algorithm(Queue& queue, const Layer& layer, Precision precision);
Launches cudnn_launches(Queue& queue, const Layer& layer, Precision precision,
                        Constants& constants);

// A Convolution in float32 that `has_one_tap_per_output`.

inline constexpr Algorithm kGemm = "cublas";
std::optional<AlgorithmInfo> gemm_algorithm(Queue& queue, const Layer& layer);
Launches gemm_launches(Queue& queue, const Layer& layer, Constants& constants);

// Our own Winograd transforms around cuBLAS. They use the ring buffers in place too.

inline constexpr Algorithm kWinograd = "cublas-winograd";
/// For a Convolution in float32, of one group, whose kernel is 3 x 3 with stride 1 along y and x.
std::optional<AlgorithmInfo> winograd_algorithm(Queue& queue, const Layer& layer);
Launches winograd_launches(Queue& queue, const Layer& layer, Constants& constants);

// Every other layer has one algorithm.

AlgorithmInfo memory_bound_algorithm(Queue& queue, const Layer& layer);
Launches memory_bound_launches(Queue& queue, const Layer& layer, Constants& constants);

/// A Loss, with its class weights on the GPU.
class DeviceLoss {
 public:
  DeviceLoss(const Loss& loss, Constants& constants)
      : loss_(&loss), class_weights_(constants.put(loss.class_weights)) {}

  /// The inputs are the scores and the target.
  LossParams<Pointer<float>> params_for(Inputs inputs) const {
    return loss_params_of(*loss_, inputs, class_weights_);
  }

 private:
  const Loss* loss_;
  Pointer<float> class_weights_;
};

/// For a GlobalPool, a PlanePool, a GlobalArgMax or a LossReduce.
Launches reduction_launches(Queue& queue, const Layer& layer, Constants& constants);

}  // namespace tilewise::cuda
