#pragma once

#include <mutex>

#include "model/onnx/lowering/output_shape.hpp"
#include "model/ort/session.hpp"
#include "model/ort/shape_inference.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// One output of a model on ONNX Runtime, for sliding windows of one size. The model is loaded, and
/// tried on one window, only once a job has room for it. Until then its output's shape is inferred,
/// and its memory is estimated. Thread-safe.
class OrtWindowModel {
 public:
  /// malloc keeps some freed memory, so a Heap's limit is kUsable / kClaimed of the bytes claimed
  /// for it.
  static constexpr Index kClaimed = 5;
  static constexpr Index kUsable = 4;

  struct Input {
    int channels = 1;
    bool channels_last = false;
    Extent extent{};
  };
  struct Spec {
    std::shared_ptr<const ModelFile> model;
    std::string output;
    int rank = 2;     ///< The number of spatial axes.
    Extent extent{};  ///< A window's.
    std::vector<Input> inputs;
    bool lists_boxes = false;  ///< See `Inference::lists_boxes`.
  };
  /// The memory and time of running one window.
  struct WindowCost {
    Index bytes = 0;
    double seconds = 0;
    const ort::Session* session = nullptr;  ///< Null if the job cannot hold those bytes.
  };

  explicit OrtWindowModel(Spec spec);

  const Spec& spec() const { return spec_; }
  const OutputShape& output() const { return output_; }
  const SessionBytes& weights() const { return inferred_.session; }
  /// Returns the memory of the library, the session and its weights.
  Index resident_bytes() const;

  /// Reserves `resident_bytes`, and measures a window if the rest of the budget allows.
  WindowCost reserve(Job& job) const;
  /// Loads the model into a new session, whose runs use only their caller's thread.
  std::unique_ptr<ort::Session> load(const std::optional<ort::Gpu>& gpu) const;
  /// Runs one window. The views are float32, with dense rows.
  void run(const ort::Session& session, std::span<const View> inputs, const View& out,
           Heap& heap) const;

 private:
  struct Trial {
    Shape output;
    WindowCost cost;
  };

  void call(const ort::Session& session, std::span<const View> inputs, Heap& heap,
            const TakeOutputs& take) const;
  void try_within(Index limit) const;
  Index estimated_bytes() const;
  Shape shape_by_trial() const;

  Spec spec_;
  std::vector<Shape> input_shapes_;
  InferredShapes inferred_;
  OutputShape output_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<ort::Session> session_;
  mutable std::optional<Trial> trial_;
  mutable Index failed_limit_ = 0;  // The largest limit under which a trial has failed.
};

}  // namespace tilewise
