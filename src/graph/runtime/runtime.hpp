#pragma once

#include "core/view.hpp"
#include "graph/model.hpp"
#include "graph/onnx/output_shape.hpp"
#include "graph/runtime/heap.hpp"
#include "graph/runtime/runtime_options.hpp"

namespace tilewise {

/// One output of a model, for inputs of one size, on ONNX Runtime, which is loaded at the first
/// use. A call runs on its own thread alone, and threads may call at once.
class RuntimeSession {
 public:
  struct Input {
    int channels = 1;
    bool channels_last = false;
  };

  /// Runs the model once on zeros, which shows the output's shape and a call's memory.
  RuntimeSession(const ModelFile& model, std::string output, int rank, const Extent& extent,
                 std::vector<Input> inputs, const std::optional<RuntimeGpu>& gpu = {});
  ~RuntimeSession();

  const OutputShape& output() const { return shape_; }
  /// The library, the session and its weights.
  Index resident_bytes() const { return resident_bytes_; }
  const Extent& extent() const { return extent_; }
  const std::vector<Input>& inputs() const { return inputs_; }
  double call_seconds() const { return call_seconds_; }
  Index call_bytes() const { return call_bytes_; }

  /// The views are float32.
  void run(std::span<const View> inputs, const View& out, Heap& heap) const;

 private:
  struct Handles;
  template <class Use>
  void call(std::span<const View> inputs, Heap& heap, Use use) const;
  void describe_output(const std::vector<Index>& shape);

  std::string name_;
  std::string output_;
  int rank_;
  Extent extent_;
  std::vector<Input> inputs_;
  std::vector<std::string> input_names_;
  std::unique_ptr<Handles> handles_;
  Index batch_ = 1;  // A model that insists on more gets copies of the window.
  OutputShape shape_;
  Index resident_bytes_ = 0;
  double call_seconds_ = 0;
  Index call_bytes_ = 0;
};

}  // namespace tilewise
