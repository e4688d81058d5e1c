#include "graph/runtime/runtime.hpp"

#include <chrono>
#include <numeric>
#include <utility>

#include "core/array.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "graph/runtime/runtime_api.hpp"

namespace tilewise {
namespace {

using namespace ort;

// Calls `visit` with a value of the type.
template <class Visit>
void with_element(ONNXTensorElementDataType type, std::string_view model, Visit visit) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return visit(float{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return visit(double{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return visit(_Float16{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return visit(uint8_t{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return visit(int8_t{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return visit(int32_t{});
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return visit(int64_t{});
    default:
      fail(Fault::input, "{}: an input or output is not of numbers; export it in float32", model);
  }
}

// Calls `visit` with each value of a view, and its place in a dense tensor.
template <class Visit>
void for_each_value(const View& view, bool channels_last, Visit visit) {
  const Index pixel_step = channels_last ? view.channels : 1;
  const Index channel_step = channels_last ? 1 : view.box.volume();
  Index first = 0;
  for_each_row(view.box, [&](Index z, Index y) {
    for (Index x = view.box[kX].begin; x < view.box[kX].end; ++x, first += pixel_step) {
      float* pixel = view.at<float>(z, y, x);
      for (Index c = 0; c < view.channels; ++c) visit(pixel[c], first + c * channel_step);
    }
  });
}

}  // namespace

// The session has no threads of its own, so all that it allocates is on its caller's.
struct RuntimeSession::Handles {
  Handles(const ModelFile& model, const std::optional<RuntimeGpu>& gpu)
      : session(open_session(model.path, model.name, 1, gpu)) {}
  Handles(const Handles&) = delete;
  ~Handles() {
    Heap heap(0);
    const UsingHeap scope(heap);
    api().ReleaseSession(session);
  }

  OrtSession* session;
  std::vector<ONNXTensorElementDataType> types;  // Of the inputs.
};

template <class Use>
void RuntimeSession::call(std::span<const View> inputs, Heap& heap, Use use) const {
  const UsingHeap scope(heap);
  std::vector<std::shared_ptr<OrtValue>> owned;
  std::vector<const OrtValue*> values;
  std::vector<const char*> names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<Index> shape = {batch_};
    shape.insert(shape.end(), extent_.end() - rank_, extent_.end());
    shape.insert(inputs_[i].channels_last ? shape.end() : shape.begin() + 1, inputs_[i].channels);
    owned.emplace_back(created(name_, api().ReleaseValue, [&](auto out) {
      return api().CreateTensorAsOrtValue(allocator(), shape.data(), shape.size(),
                                          handles_->types[i], out);
    }));
    void* data = output_of(owned.back().get(), name_).data;
    with_element(handles_->types[i], name_, [&]<class T>(T) {
      const Index size = volume(extent_) * inputs_[i].channels;
      for_each_value(inputs[i], inputs_[i].channels_last, [&](float value, Index at) {
        if constexpr (std::is_integral_v<T>) value = saturate<uint8_t>(value);
        for (Index n = 0; n < batch_; ++n)
          static_cast<T*>(data)[n * size + at] = static_cast<T>(value);
      });
    });
    values.push_back(owned.back().get());
    names.push_back(input_names_[i].c_str());
  }
  const char* wanted = output_.c_str();
  const auto output = created(name_, api().ReleaseValue, [&](auto out) {
    return api().Run(handles_->session, nullptr, names.data(), values.data(), values.size(),
                     &wanted, 1, out);
  });
  Result result = output_of(output.get(), name_);
  if (!result.shape.empty() && result.shape.front() == batch_)
    result.shape.erase(result.shape.begin());
  use(result);
}

RuntimeSession::RuntimeSession(const ModelFile& model, std::string output, int rank,
                               const Extent& extent, std::vector<Input> inputs,
                               const std::optional<RuntimeGpu>& gpu)
    : name_(model.name),
      output_(std::move(output)),
      rank_(rank),
      extent_(extent),
      inputs_(std::move(inputs)),
      batch_(model.batch()) {
  const Index limit = available_memory() / 2;
  {
    Heap weights(limit);
    const UsingHeap scope(weights);
    handles_ = std::make_unique<Handles>(model, gpu);
    resident_bytes_ =
        kRuntimeLibraryBytes + std::ssize(model.nodes) * kRuntimeBytesPerNode + weights.peak();
  }
  std::vector<float> zeros(kMostChannels);
  std::vector<View> views;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    input_names_.push_back(model.inputs[i].name);
    handles_->types.push_back(static_cast<ONNXTensorElementDataType>(model.inputs[i].type));
    views.push_back(View::dense(zeros.data(), DType::f32, inputs_[i].channels, Box::of(extent)));
    views.back().stride = {};
  }
  Heap heap(limit);
  const auto begin = std::chrono::steady_clock::now();
  call(views, heap, [&](const Result& result) { describe_output(result.shape); });
  call_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  call_bytes_ = heap.peak();
}

RuntimeSession::~RuntimeSession() = default;

void RuntimeSession::describe_output(const std::vector<Index>& shape) {
  shape_ = OutputShape::guess(shape, rank_, extent_, inputs_.front().channels_last);
  if (shape_.channels < 1 || shape_.channels > kMostChannels) {
    fail(Fault::input,
         "{}: output '{}' is {} for a window, and 1 to {} values can be stored; choose another "
         "with --output",
         name_, output_, join(shape, " x "), kMostChannels);
  }
}

void RuntimeSession::run(std::span<const View> inputs, const View& out, Heap& heap) const {
  call(inputs, heap, [&](const Result& result) {
    const Index size =
        std::reduce(result.shape.begin(), result.shape.end(), Index{1}, std::multiplies{});
    if (size != out.box.volume() * out.channels) {
      fail(Fault::input,
           "{}: the size of output '{}' depends on the pixels; choose another with --output", name_,
           output_);
    }
    with_element(result.type, name_, [&]<class T>(T) {
      for_each_value(out, shape_.channels_last, [&](float& value, Index at) {
        value = static_cast<float>(static_cast<const T*>(result.data)[at]);
      });
    });
  });
}

}  // namespace tilewise
