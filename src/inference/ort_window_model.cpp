#include "inference/ort_window_model.hpp"

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "pipeline/run.hpp"
#include "platform/machine.hpp"

namespace tilewise {
namespace {

// Calls `visit` with each value of a view, and its place in a dense tensor. It goes through a part
// of a row at a time, in the tensor's order, as the view's part stays in the cache.
template <class Visit>
void for_each_value(const View& view, bool channels_last, Visit visit) {
  constexpr Index kPixelsAtOnce = 64;
  const Index width = view.box[kX].size();
  const Index channels = channels_last ? 1 : view.channels;
  const Index values = channels_last ? width * view.channels : width;
  const Index step = channels_last ? 1 : view.stride[kX] / Index{sizeof(float)};
  const Index plane = view.box.volume();
  Index first = 0;
  for_each_row(view.box, [&](Index z, Index y) {
    float* const row = view.at<float>(z, y, view.box[kX].begin);
    for (Index begin = 0; begin < values; begin += kPixelsAtOnce) {
      const Index end = std::min(begin + kPixelsAtOnce, values);
      for (Index c = 0; c < channels; ++c) {
        for (Index x = begin; x < end; ++x) visit(row[x * step + c], first + c * plane + x);
      }
    }
    first += values;
  });
}

// A model with a fixed batch size gets that many copies of the window.
std::vector<Shape> input_shapes_of(const OrtWindowModel::Spec& spec) {
  std::vector<Shape> shapes;
  for (const OrtWindowModel::Input& input : spec.inputs) {
    Shape& shape = shapes.emplace_back(1, spec.model->batch());
    shape.insert(shape.end(), input.extent.end() - spec.rank, input.extent.end());
    shape.insert(input.channels_last ? shape.end() : shape.begin() + 1, input.channels);
  }
  return shapes;
}

Shape without_batch(Shape shape, const ModelFile& model) {
  if (!shape.empty() && shape.front() == model.batch()) shape.erase(shape.begin());
  return shape;
}

}  // namespace

OrtWindowModel::OrtWindowModel(Spec spec)
    : spec_(std::move(spec)),
      input_shapes_(input_shapes_of(spec_)),
      inferred_(infer_shapes(*spec_.model, spec_.output, input_shapes_)) {
  if (!inferred_.output) inferred_.output = shape_by_trial();
  const Shape shape = without_batch(*inferred_.output, *spec_.model);
  output_ =
      spec_.lists_boxes && shape.size() == 2
          ? OutputShape{{1, shape[0], shape[1]}}
          : OutputShape::guess(shape, spec_.rank, spec_.extent, spec_.inputs.front().channels_last);
  if (output_.channels < 1 || output_.channels > kMaxChannels) {
    throw InputError(spec_.model->name,
                     "output '{}' is {} for a window, and 1 to {} values can be stored",
                     spec_.output, join(shape, " x "), kMaxChannels)
        .with_hint("choose another with {}", option("output"));
  }
}

Index OrtWindowModel::resident_bytes() const {
  const ModelFile& model = *spec_.model;
  return ort::kLibraryBytes + std::ssize(model.nodes) * kOrtBytesPerNode + weights().resident +
         model.parameter_bytes() - model.unloaded_bytes();
}

Index OrtWindowModel::estimated_bytes() const {
  return std::max(inferred_.call_bytes, 2 * failed_limit_);
}

std::unique_ptr<ort::Session> OrtWindowModel::load(const std::optional<ort::Gpu>& gpu) const {
  return std::make_unique<ort::Session>(*spec_.model,
                                        ort::Options{.gpu = gpu, .output = spec_.output});
}

// Converts the views to the tensors that the model takes, and runs it.
void OrtWindowModel::call(const ort::Session& session, std::span<const View> inputs, Heap& heap,
                          const TakeOutputs& take) const {
  const Index batch = spec_.model->batch();
  std::vector<std::shared_ptr<void>> blocks;
  std::vector<TensorView> tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    TensorView& tensor =
        tensors.emplace_back(from_onnx_type(spec_.model->inputs[i].type).value(), input_shapes_[i]);
    const Index bytes = tensor.count() * size_of(tensor.type);
    void* data = blocks.emplace_back(ort::heap_block(heap, bytes)).get();
    tensor.bytes = {static_cast<char*>(data), static_cast<size_t>(bytes)};
    with_tensor_type(tensor.type, [&]<class T>(T) {
      const std::span first(static_cast<T*>(data), tensor.count() / batch);
      for_each_value(inputs[i], spec_.inputs[i].channels_last, [first](float value, Index at) {
        if constexpr (std::is_integral_v<T>) value = saturate<uint8_t>(value);
        first[at] = static_cast<T>(value);
      });
      for (Index n = 1; n < batch; ++n) std::ranges::copy(first, first.data() + n * first.size());
    });
  }
  session.run(tensors, heap, take);
}

void OrtWindowModel::run(const ort::Session& session, std::span<const View> inputs, const View& out,
                         Heap& heap) const {
  const ModelFile& model = *spec_.model;
  call(session, inputs, heap, [&](std::span<const TensorView> outputs) {
    const TensorView& result = outputs.front();
    if (result.type == DType::text)
      throw InputError(model.name, "output '{}' is text", spec_.output)
          .with_hint("choose another with {}", option("output"));
    if (TensorView{.shape = without_batch(result.shape, model)}.count() !=
        out.box.volume() * out.channels) {
      throw InputError(model.name, "the size of output '{}' depends on the pixels", spec_.output)
          .with_hint("choose another with {}", option("output"));
    }
    with_tensor_type(result.type, [&]<class T>(T) {
      const std::span<const T> values = values_in<T>(result.bytes);
      for_each_value(out, output_.channels_last,
                     [&](float& value, Index at) { value = static_cast<float>(values[at]); });
    });
  });
}

// Runs a window of zeros in `limit` beyond the resident bytes, unless the outcome is known. A job
// is planned several times, often with the same room.
void OrtWindowModel::try_within(Index limit) const {
  if (trial_ || limit < std::max<Index>(weights().loading, 1) || limit <= failed_limit_) return;
  if (!session_) {
    trim_heap();  // Gives back what shape inference took.
    session_ = load({});
  }
  Index longest_row = 0;
  for (const Input& input : spec_.inputs)
    longest_row = std::max(longest_row, input.extent[kX] * input.channels);
  std::vector<float> zeros(longest_row);
  std::vector<View> views;
  for (const Input& input : spec_.inputs) {
    views.push_back(View::dense(zeros.data(), DType::f32, input.channels, Box::of(input.extent)));
    views.back().stride[kZ] = views.back().stride[kY] = 0;
  }
  try {
    Heap heap(limit / kClaimed * kUsable);
    const Stopwatch watch;
    call(*session_, views, heap, [&](std::span<const TensorView> outputs) {
      trial_ = {outputs.front().shape, {heap.peak(), watch.seconds(), session_.get()}};
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::budget) throw;
    failed_limit_ = limit;
  }
  trim_heap();
}

// No job exists yet, as its stages depend on this shape.
Shape OrtWindowModel::shape_by_trial() const {
  const Index held = kIdleProcessBytes + resident_bytes();
  const Index limit = process_budget() > 0 ? process_budget() : available_memory() / 2;
  try_within(limit - std::max(held, tilewise::resident_bytes() + weights().resident));
  if (trial_) return trial_->output;
  // As much again is for the job's other stages, and for values whose shapes are unknown.
  throw BudgetTooSmall(limit,
                       std::max(held + std::max(weights().loading, estimated_bytes()), limit) * 2);
}

OrtWindowModel::WindowCost OrtWindowModel::reserve(Job& job) const {
  Budget& budget = job.budget();
  budget.reserve(resident_bytes());
  job.cost_estimator().add_unloaded(weights().resident);
  const std::lock_guard lock(mutex_);
  try_within(budget.limit() - budget.reserved());
  if (!trial_) return {estimated_bytes()};
  if (trial_->output != inferred_.output) {
    throw InputError(spec_.model->name,
                     "output '{}' is {} for a window, but {} by ONNX's shape inference",
                     spec_.output, join(trial_->output, " x "), join(*inferred_.output, " x "))
        .with_hint("export the model again, or choose another {}", option("window"));
  }
  return trial_->cost;
}

}  // namespace tilewise
