#pragma once

#include "core/view.hpp"
#include "graph/model.hpp"
#include "graph/onnx/any_tensor.hpp"
#include "graph/onnx/output_shape.hpp"
#include "graph/runtime/heap.hpp"
#include "graph/runtime/runtime_options.hpp"

namespace tilewise {

/// One output of a model, for inputs of one size.
struct RuntimeCall {
  struct Input {
    int channels = 1;
    bool channels_last = false;
  };

  /// As the model takes them. One that insists on a batch gets copies of the window.
  std::vector<Sides> input_shapes() const;
  /// How an output that has this shape in the model lies on the inputs.
  OutputShape place_output(Sides shape) const;

  std::shared_ptr<const ModelFile> model;
  std::string output;
  int rank = 2;
  Extent extent{};
  std::vector<Input> inputs;
};

/// Makes such calls on ONNX Runtime, which is loaded at the first use. A call runs on its own
/// thread alone, and threads may call at once.
class RuntimeSession {
 public:
  struct Trial {
    Sides output;
    double seconds = 0;
    Index bytes = 0;
  };

  /// Loads the weights, which takes what `session_bytes` says.
  explicit RuntimeSession(RuntimeCall call, const std::optional<RuntimeGpu>& gpu = {});
  ~RuntimeSession();

  /// Runs the model on zeros. Nothing if that would take more than `limit`.
  std::optional<Trial> try_within(Index limit) const;
  /// The views are float32.
  void run(std::span<const View> inputs, const View& out, bool channels_last, Heap& heap) const;

 private:
  struct Handle;
  template <class Use>
  void call(std::span<const View> inputs, Heap& heap, Use use) const;

  RuntimeCall call_;
  std::unique_ptr<Handle> handle_;
};

}  // namespace tilewise
