#pragma once

#include "backend/cuda/queue.hpp"

// The GPU's algorithms for each kind of layer, and the launches that run them.

namespace tilewise::cuda {

// For a Convolution or a ConvBackwardWeights. The first algorithm is a kernel of our own, which
// needs no workspace. Most others pack their operands for one algorithm of cuDNN or cuBLAS.

std::vector<AlgorithmInfo> convolution_algorithms(Queue& queue, const Layer& layer);
Launches convolution_launches(Queue& queue, const Layer& layer, Algorithm algorithm,
                              Constants& constants);

// Our own Winograd transforms around cuBLAS. They read and write the layers' ring buffers of rows
// in place, so nothing is packed.

inline constexpr Algorithm kWinograd = "cublas-winograd";

/// For a Convolution in float32, of one group, whose kernel is 3 x 3 with stride 1 along y and x.
std::optional<AlgorithmInfo> winograd_algorithm(Queue& queue, const Layer& layer);
Launches winograd_launches(Queue& queue, const Layer& layer, Constants& constants);

// Every layer but convolutions and their weight gradients. Each has one algorithm.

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
