#pragma once

#include "stream/patch_model.hpp"
#include "stream/windows.hpp"

namespace tilewise {

/// Reads windows, and runs the model on them, with their flips if the options ask for those.
class WindowRunner {
 public:
  /// Claims the memory for the windows behind `region` of the result.
  WindowRunner(Job& job, const Inference& inference, const PatchModel& model,
               const Windows& windows, const Box& region);

  void start();
  std::optional<Mask> mask() const { return inputs_.mask(); }

  /// Gives `use` the output of each of these windows that holds tissue, in order, in its place.
  void run(const Box& numbers, const std::function<void(const View&)>& use);

 private:
  struct Lane {
    Buffer memory;
    std::vector<View> inputs;
    View out;
    View flipped_out;
  };

  Index lay_out(Lane& lane) const;
  void run_window(const Point& number, int lane);

  Job& job_;
  const Inference& inference_;
  const Windows& windows_;
  std::unique_ptr<PatchModel::Runner> model_;
  InferenceInputs inputs_;
  std::optional<MaskOver> tissue_;
  std::vector<Lane> lanes_;
};

}  // namespace tilewise
