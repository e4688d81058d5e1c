#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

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
