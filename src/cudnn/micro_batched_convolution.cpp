#include "cudnn/legacy_api.hpp"
#include "plan/algorithms/micro_batch_split.hpp"
#include "tilewise/cudnn.hpp"

namespace tilewise {

using cuda::ConvDirection;
using cuda::CudnnCall;
using cuda::legacy_cudnn;

// A tensor's descriptor, for any number of its samples.
class BatchDescriptor {
 public:
  explicit BatchDescriptor(cudnnTensorDescriptor_t whole) {
    legacy_cudnn().cudnnGetTensorNdDescriptor(whole, CUDNN_DIM_MAX, &type_, &axes_, dims_.data(),
                                              strides_.data());
  }

  Index samples() const { return dims_[0]; }
  bool is_double() const { return type_ == CUDNN_DATA_DOUBLE; }
  Index sample_bytes() const {
    if (type_ == CUDNN_DATA_HALF || type_ == CUDNN_DATA_BFLOAT16) return Index{2} * strides_[0];
    if (type_ != CUDNN_DATA_FLOAT && !is_double())
      throw UsageError("MicroBatchedConvolution: a tensor has cuDNN's type {}",
                       static_cast<int>(type_))
          .with_hint("give a floating one");
    return Index{is_double() ? 8 : 4} * strides_[0];
  }

  cudnnTensorDescriptor_t of(Index samples) const {
    std::array dims = dims_;
    dims[0] = static_cast<int>(samples);
    legacy_cudnn().cudnnSetTensorNdDescriptor(part_.get(), type_, axes_, dims.data(),
                                              strides_.data());
    return part_.get();
  }

 private:
  cudnnDataType_t type_{};
  int axes_ = 0;
  std::array<int, CUDNN_DIM_MAX> dims_{};
  std::array<int, CUDNN_DIM_MAX> strides_{};
  std::shared_ptr<cudnnTensorStruct> part_ = cuda::owned(
      legacy_cudnn().cudnnCreateTensorDescriptor, legacy_cudnn().cudnnDestroyTensorDescriptor);
};

namespace {

// The planner knows algorithms by name. These are cuDNN's numbers.
constexpr Algorithm kNumbers[] = {"0", "1", "2", "3", "4", "5", "6", "7"};
constexpr std::array kProducts = {ConvDirection::forward, ConvDirection::backward_data,
                                  ConvDirection::backward_filter};

// Appends the algorithms that `find` timed, for calls of this many samples.
template <class Timing, class Find>
void append_timed(CudnnCall call, Index samples, Find find, std::vector<MicroBatch>& calls) {
  constexpr double kMillisecond = 1e-3;
  std::array<Timing, 2 * std::size(kNumbers)> timings{};  // With the tensor cores, and without.
  int count = 0;
  find(static_cast<int>(timings.size()), &count, timings.data());
  cudnnMathType_t math{};
  legacy_cudnn().cudnnGetConvolutionMathType(call.convolution, &math);
  const auto uses_tensor_cores = [](cudnnMathType_t type) {
    return type != CUDNN_DEFAULT_MATH && type != CUDNN_FMA_MATH;
  };
  for (const Timing& timing : std::span(timings).first(count)) {
    if (timing.status != CUDNN_STATUS_SUCCESS || timing.determinism != CUDNN_DETERMINISTIC ||
        (uses_tensor_cores(timing.mathType) && !uses_tensor_cores(math)))
      continue;
    call.algorithm = timing.algo;
    if (call.direction == ConvDirection::backward_filter &&
        call.algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING)
      continue;  // This algorithm is known to give wrong results.
    if (const std::optional<size_t> bytes = call.workspace_bytes())
      calls.push_back(
          {kNumbers[timing.algo], samples, timing.time * kMillisecond, static_cast<Index>(*bytes)});
  }
}

void append_timed(const CudnnCall& c, Index samples, std::vector<MicroBatch>& calls) {
  if (c.direction == ConvDirection::forward) {
    append_timed<cudnnConvolutionFwdAlgoPerf_t>(
        c, samples,
        [&](auto... results) {
          legacy_cudnn().cudnnFindConvolutionForwardAlgorithm(c.handle, c.x, c.w, c.convolution,
                                                              c.y, results...);
        },
        calls);
  } else if (c.direction == ConvDirection::backward_data) {
    append_timed<cudnnConvolutionBwdDataAlgoPerf_t>(
        c, samples,
        [&](auto... results) {
          legacy_cudnn().cudnnFindConvolutionBackwardDataAlgorithm(c.handle, c.w, c.y,
                                                                   c.convolution, c.x, results...);
        },
        calls);
  } else {
    append_timed<cudnnConvolutionBwdFilterAlgoPerf_t>(
        c, samples,
        [&](auto... results) {
          legacy_cudnn().cudnnFindConvolutionBackwardFilterAlgorithm(
              c.handle, c.x, c.y, c.convolution, c.w, results...);
        },
        calls);
  }
}

}  // namespace

class MicroBatchedConvolution::Schedule {
 public:
  Schedule(const CudnnCall& whole, size_t workspace_limit, Policy policy)
      : whole_(whole), x_(whole.x), y_(whole.y) {
    const auto limit = static_cast<Index>(std::min<size_t>(workspace_limit, kUnlimited));
    // Algorithms are timed on aligned tensors, so micro-batches start at aligned addresses.
    constexpr Index kAlignment = 16;
    const Index unit =
        kAlignment / std::gcd(kAlignment, std::gcd(x_.sample_bytes(), y_.sample_bytes()));
    const Index rest = x_.samples() % unit;
    for (const ConvDirection product : kProducts) {
      std::vector<MicroBatch> calls;
      for (const Index samples : sizes_under(policy, x_.samples(), unit))
        append_timed(call_for(product, samples), samples, calls);
      if (rest > 0 && policy != Policy::undivided)
        append_timed(call_for(product, rest), rest, calls);
      std::optional<MicroBatchSplit> division = fastest_split(calls, x_.samples(), limit);
      if (!division) {
        throw BudgetError(
            "MicroBatchedConvolution: no deterministic algorithm fits a workspace of {}",
            format_bytes(limit))
            .with_hint("raise the limit");
      }
      divisions.push_back(std::move(*division));
    }
  }

  void run(ConvDirection product, const void* alpha, const void* x, const void* w, const void* y,
           void* workspace, const void* beta) const {
    static constexpr float kOneFloat = 1;
    static constexpr double kOneDouble = 1;
    const auto at = [](const void* data, Index offset) {
      return static_cast<std::byte*>(const_cast<void*>(data)) + offset;
    };
    Index first = 0;
    for (const MicroBatch& part : divisions[static_cast<size_t>(product)].calls) {
      CudnnCall call = call_for(product, part.rows);
      call.algorithm = static_cast<int>(std::ranges::find(kNumbers, part.algorithm) - kNumbers);
      call.run(alpha, at(x, first * x_.sample_bytes()), at(w, 0), at(y, first * y_.sample_bytes()),
               beta, workspace, part.workspace_bytes);
      first += part.rows;
      // Later micro-batches accumulate into the weight gradient.
      if (product == ConvDirection::backward_filter)
        beta = x_.is_double() ? static_cast<const void*>(&kOneDouble) : &kOneFloat;
    }
  }

  std::vector<MicroBatchSplit> divisions;  // By direction.

 private:
  CudnnCall call_for(ConvDirection product, Index samples) const {
    return {whole_.handle,      product,       0, x_.of(samples), whole_.w,
            whole_.convolution, y_.of(samples)};
  }

  CudnnCall whole_;
  BatchDescriptor x_;
  BatchDescriptor y_;
};

MicroBatchedConvolution::MicroBatchedConvolution(cudnnContext* handle, cudnnTensorStruct* x,
                                                 cudnnFilterStruct* w,
                                                 cudnnConvolutionStruct* convolution,
                                                 cudnnTensorStruct* y, size_t workspace_limit,
                                                 Policy policy)
    : schedule_(std::make_shared<Schedule>(
          CudnnCall{handle, ConvDirection::forward, 0, x, w, convolution, y}, workspace_limit,
          policy)) {}

size_t MicroBatchedConvolution::workspace_bytes() const {
  return std::ranges::max(schedule_->divisions, {}, &MicroBatchSplit::workspace_bytes)
      .workspace_bytes;
}

std::string MicroBatchedConvolution::describe() const {
  constexpr std::array kNames = {"forward", "backward data", "backward filter"};
  std::string lines;
  for (size_t i = 0; i < kNames.size(); ++i) {
    std::vector<std::string> parts;
    for (const MicroBatch& part : schedule_->divisions[i].calls)
      parts.push_back(text("{} by algorithm {}", part.rows, part.algorithm));
    lines += text("{}: {}\n", kNames[i], join(parts, ", "));
  }
  return lines;
}

void MicroBatchedConvolution::forward(const void* alpha, const void* x, const void* w,
                                      void* workspace, const void* beta, void* y) const {
  schedule_->run(ConvDirection::forward, alpha, x, w, y, workspace, beta);
}

void MicroBatchedConvolution::backward_data(const void* alpha, const void* w, const void* dy,
                                            void* workspace, const void* beta, void* dx) const {
  schedule_->run(ConvDirection::backward_data, alpha, dx, w, dy, workspace, beta);
}

void MicroBatchedConvolution::backward_filter(const void* alpha, const void* x, const void* dy,
                                              void* workspace, const void* beta, void* dw) const {
  schedule_->run(ConvDirection::backward_filter, alpha, x, dw, dy, workspace, beta);
}

}  // namespace tilewise
