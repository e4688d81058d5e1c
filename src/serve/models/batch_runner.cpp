#include "serve/models/batch_runner.hpp"

#include <cmath>
#include <numeric>

#include "base/stopwatch.hpp"

namespace tilewise::serve {
namespace {

constexpr int kBatchesToCheck = 3;

// The requests' inputs, concatenated. They must have one batch key, and outlive it.
class JoinedInputs {
 public:
  JoinedInputs(std::span<const QueuedRequest> queued_requests, MemoryPool& pool)
      : lease_(pool),
        bytes_(queued_requests.front().request->inputs.size()),
        views_(queued_requests.front().inputs()) {
    for (size_t i = 0; i < views_.size() && queued_requests.size() > 1; ++i) {
      size_t size = 0;
      for (const QueuedRequest& queued_request : queued_requests)
        size += queued_request.request->inputs[i].tensor.bytes.size();
      lease_.add(static_cast<Index>(size));
      bytes_[i].reserve(size);
      views_[i].shape.front() = rows_in(queued_requests);
      for (const QueuedRequest& queued_request : queued_requests)
        bytes_[i] += queued_request.request->inputs[i].tensor.bytes;
      views_[i].bytes = bytes_[i];
    }
  }

  std::span<const TensorView> views() const { return views_; }

 private:
  Lease lease_;
  std::vector<std::string> bytes_;
  std::vector<TensorView> views_;
};

// Removes the first rows of a tensor, and returns them.
TensorView take_rows(TensorView& tensor, Index rows) {
  TensorView first = tensor;
  first.shape.front() = rows;
  tensor.shape.front() -= rows;
  tensor.bytes.remove_prefix(first.count() * size_of(first.type));
  for (Index i = first.type == DType::text ? first.count() : 0; i > 0; --i) take_text(tensor.bytes);
  first.bytes.remove_suffix(tensor.bytes.size());
  return first;
}

// The largest values of each row, or of the whole, as "value:index" or "value:index:label".
AnyTensor classes_of(const TensorView& scores, Index count, bool by_rows,
                     std::span<const std::string> labels, Lease& lease) {
  const Index rows = by_rows && !scores.shape.empty() ? scores.shape.front() : 1;
  const Index width = scores.count() / std::max<Index>(rows, 1);
  count = std::min(count, width);
  AnyTensor classes = {{DType::text, by_rows ? Shape{rows, count} : Shape{count}}};
  lease.add(width * Index{sizeof(Index)});
  std::vector<Index> order(width);
  with_tensor_type(scores.type, [&]<class T>(T) {
    for (Index row = 0; row < rows; ++row) {
      const std::span<const T> values = values_in<T>(scores.bytes).subspan(row * width, width);
      const auto rank = [&](Index i) {
        const auto value = static_cast<double>(values[i]);
        return std::pair(std::isnan(value) ? HUGE_VAL : -value, i);
      };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + count, {}, rank);
      for (const Index i : std::span(order).first(count)) {
        using Printed = std::conditional_t<std::is_integral_v<T>, T, double>;
        std::string line = text("{}:{}", std::to_string(static_cast<Printed>(values[i])), i);
        if (i < std::ssize(labels) && !labels[i].empty()) line += ":" + labels[i];
        lease.add(2 *
                  (std::ssize(line) + Index{sizeof(uint32_t)}));  // A string doubles as it grows.
        append_text(classes.bytes, line);
      }
    }
  });
  return classes;
}

AnyTensor copy_of(const TensorView& tensor, Lease& lease) {
  lease.add(std::ssize(tensor.bytes));
  return {{tensor.type, tensor.shape, std::string(tensor.bytes)}};
}

// Asks a run to stop once all of its callers have left.
class DisconnectWatch {
 public:
  explicit DisconnectWatch(std::span<const QueuedRequest> queued_requests)
      : present_(queued_requests.size()) {
    for (const QueuedRequest& queued_request : queued_requests) {
      watches_.emplace_back(queued_request.request->disconnected, [this] {
        if (--present_ == 0) gone_.request_stop();
      });
    }
  }

  std::stop_token gone() const { return gone_.get_token(); }

 private:
  std::atomic<size_t> present_;
  std::stop_source gone_;
  std::list<std::stop_callback<std::function<void()>>> watches_;
};

}  // namespace

BatchRunner::BatchRunner(ServerContext& context, const std::string& model,
                         const Signature& signature, const Config& config, bool has_batch_axis)
    : context_(context),
      model_(model),
      signature_(signature),
      config_(config),
      has_batch_axis_(has_batch_axis),
      batches_(has_batch_axis && context.options.batches) {
  if (!batches_ || signature.batch_mixing.empty() || config.max_batch_size) return;
  batches_ = false;
  context.warn(
      text("{}: each request runs by itself, as {}; if its rows cannot affect each other, give it "
           "a max_batch_size",
           model, signature.batch_mixing));
}

BatchRunner::Result BatchRunner::run(EngineSelector& engine,
                                     std::span<const QueuedRequest> queued_requests) {
  Result result;
  if (queued_requests.size() > 1 && batches_) {
    const Run& all = result.runs.emplace_back(run_as_one(engine, queued_requests));
    if (all.rows > 0) return result;
    result = {{}, std::get<StatusError>(all.outcomes.front()).status == Status::unavailable};
  }
  for (const QueuedRequest& queued_request : queued_requests)
    result.runs.push_back(run_as_one(engine, {&queued_request, 1}));
  return result;
}

// If it fails, there is one outcome.
BatchRunner::Run BatchRunner::run_as_one(EngineSelector& engine,
                                         std::span<const QueuedRequest> queued_requests) {
  Run run;
  const DisconnectWatch disconnect_watch(queued_requests);
  try {
    const std::optional<SoloRun> solo =
        run_last_alone(engine, queued_requests, disconnect_watch.gone());
    const Stopwatch watch;
    const JoinedInputs inputs(queued_requests, context_.memory);
    run.stages[0] = watch.seconds();
    if (!disconnect_watch.gone().stop_requested()) {
      engine.run(inputs.views(), disconnect_watch.gone(), [&](std::span<const TensorView> outputs) {
        run.stages[1] = watch.seconds() - run.stages[0];
        run.outcomes = split_outputs(queued_requests, outputs, solo);
      });
    }
    run.stages[2] = watch.seconds() - run.stages[1] - run.stages[0];
    if (!run.outcomes.empty()) run.rows = rows_in(queued_requests);
  } catch (...) {
    run.outcomes.clear();
    if (!disconnect_watch.gone().stop_requested())
      run.outcomes.emplace_back(StatusError::from_current_exception());
  }
  if (run.outcomes.empty())
    run.outcomes.emplace_back(StatusError(Status::conflict, "the caller has left"));
  return run;
}

// A config can be wrong. Where only its word says that rows are independent, the first few batches
// are compared with one of their requests. Equal requests can hide a mixing, and are counted apart.
std::optional<BatchRunner::SoloRun> BatchRunner::run_last_alone(
    EngineSelector& engine, std::span<const QueuedRequest> queued_requests,
    const std::stop_token& stop) {
  if (signature_.batch_mixing.empty() || queued_requests.size() == 1 ||
      checked_[0] >= kBatchesToCheck)
    return std::nullopt;
  const std::vector<TensorView> last = queued_requests.back().inputs();
  const bool are_equal =
      std::ranges::all_of(queued_requests, [&](const QueuedRequest& queued_request) {
        return std::ranges::equal(queued_request.inputs(), last, {}, &TensorView::bytes,
                                  &TensorView::bytes);
      });
  SoloRun solo = {&checked_[are_equal ? 1 : 0], Lease(context_.memory)};
  if (*solo.checked >= kBatchesToCheck) return std::nullopt;
  engine.run(last, stop, [&](std::span<const TensorView> outputs) {
    solo.outputs.clear();
    for (const TensorView& output : outputs) solo.outputs.push_back(copy_of(output, solo.lease));
  });
  return solo;
}

std::vector<Outcome> BatchRunner::split_outputs(std::span<const QueuedRequest> queued_requests,
                                                std::span<const TensorView> outputs,
                                                const std::optional<SoloRun>& solo) {
  const auto require_apart = [&](bool holds) {
    if (holds) return;
    if (batches_.exchange(false))
      context_.warn(model_ + ": its rows affect each other, so each request runs by itself");
    refuse(Status::conflict, "the rows affect each other");
  };
  const auto has_all_rows = [&](const TensorView& output) {
    return !output.shape.empty() && output.shape.front() == rows_in(queued_requests);
  };
  require_apart(queued_requests.size() == 1 || std::ranges::all_of(outputs, has_all_rows));
  std::vector<Outcome> outcomes;
  std::vector<TensorView> left(outputs.begin(), outputs.end());
  std::vector<TensorView> own = left;
  for (const QueuedRequest& queued_request : queued_requests) {
    for (size_t i = 0; i < left.size() && queued_requests.size() > 1; ++i)
      own[i] = take_rows(left[i], queued_request.rows);
    outcomes.push_back(outcome_for(*queued_request.request, own));
  }
  if (!solo) return outcomes;
  require_apart(std::ranges::equal(solo->outputs, own, agree, &AnyTensor::view));
  ++*solo->checked;
  return outcomes;
}

Outcome BatchRunner::outcome_for(const InferRequest& request,
                                 std::span<const TensorView> outputs) const try {
  InferResponse answer = {.lease = Lease(context_.memory)};
  for (const auto& [name, classes] : request.outputs) {
    const auto port = std::ranges::find(signature_.outputs, name, &Signature::TensorSpec::name);
    const TensorView& output = outputs[port - signature_.outputs.begin()];
    if (classes > 0) {
      const Config::TensorConfig* stated = config_.find(name, true);
      answer.outputs.emplace_back(
          name,
          classes_of(output, classes, has_batch_axis_,
                     stated != nullptr ? std::span(stated->labels) : std::span<const std::string>(),
                     answer.lease));
    } else {
      answer.outputs.emplace_back(name, copy_of(output, answer.lease));
    }
  }
  return answer;
} catch (...) {
  return StatusError::from_current_exception();
}

}  // namespace tilewise::serve
