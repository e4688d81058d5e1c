#pragma once

#include "inference/window_runner.hpp"
#include "objects/detect/heads.hpp"

namespace tilewise::objects {

/// A detector, set up for an image. It holds no pixels.
class Detector {
 public:
  /// The inference's options state the window. `named` is the number of classes that the model
  /// names, and `states_colours` whether its description has any preprocessing steps.
  Detector(Inference inference, const DetectOptions& options, Index named, bool states_colours);

  /// Describes the image whose pixels the detections count in.
  const ArrayInfo& image() const { return image_; }
  const Head& head() const { return head_; }

  /// Claims memory, and returns the function that finds the boxes and hands each to `take`. The
  /// detector must outlive it.
  std::function<void()> plan(Job& job, std::function<void(const Detection&)> take) const;

 private:
  class Run;

  Inference inference_;
  ArrayInfo image_;
  Extent window_;
  EngineFactory engine_;
  Head head_;
  WindowGrid windows_;
  double least_share_;
};

}  // namespace tilewise::objects
