#pragma once

#include "backend/cuda/queue.hpp"

namespace tilewise::cuda {

/// A Loss, with its class weights on the GPU.
class LossCriteria {
 public:
  LossCriteria(const Loss& loss, Constants& constants)
      : loss_(&loss), class_weights_(constants.put(loss.class_weights)) {}

  /// The inputs are the scores and the target.
  Criteria<Pointer<float>> between(Inputs inputs) const {
    return criteria_of(*loss_, inputs, class_weights_);
  }

 private:
  const Loss* loss_;
  Pointer<float> class_weights_;
};

/// For a GlobalPool, a PlanePool, a Peak or a Tally.
Launches reduction_launches(Queue& queue, const Layer& layer, Constants& constants);

}  // namespace tilewise::cuda
