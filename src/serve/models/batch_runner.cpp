#include "serve/models/batch_runner.hpp"

#include "core/stopwatch.hpp"
#include "serve/models/rows.hpp"

namespace tilewise::serve {
namespace {

constexpr int kBatchesToCheck = 3;

AnyTensor copy_of(const TensorView& tensor, Lease& lease) {
  lease.add(std::ssize(tensor.bytes));
  return {{tensor.type, tensor.shape, std::string(tensor.bytes)}};
}

// Asks a run to stop once all of its callers have left.
class Audience {
 public:
  explicit Audience(std::span<const Ticket> tickets) : present_(tickets.size()) {
    for (const Ticket& ticket : tickets) {
      watches_.emplace_back(ticket.inquiry->left, [this] {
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

BatchRunner::BatchRunner(Facilities& facilities, const std::string& model,
                         const Signature& signature, const Config& config, bool has_batch_axis)
    : facilities_(facilities),
      model_(model),
      signature_(signature),
      config_(config),
      has_batch_axis_(has_batch_axis),
      joins_(has_batch_axis && facilities.options.batches) {
  if (!joins_ || signature.row_mixing.empty() || config.most_rows) return;
  joins_ = false;
  facilities.warn(
      text("{}: each request runs by itself, as {}; if its rows cannot affect each other, give it "
           "a max_batch_size",
           model, signature.row_mixing));
}

BatchRunner::Result BatchRunner::run(Engine& engine, std::span<const Ticket> tickets) {
  Result result;
  if (tickets.size() > 1 && joins_) {
    const Run& all = result.runs.emplace_back(run_as_one(engine, tickets));
    if (all.rows > 0) return result;
    result = {{}, std::get<Refusal>(all.outcomes.front()).status == Status::unavailable};
  }
  for (const Ticket& ticket : tickets) result.runs.push_back(run_as_one(engine, {&ticket, 1}));
  return result;
}

// If it fails, there is one outcome.
BatchRunner::Run BatchRunner::run_as_one(Engine& engine, std::span<const Ticket> tickets) {
  Run run;
  const Audience audience(tickets);
  try {
    const std::optional<Witness> witness = witness_for(engine, tickets, audience.gone());
    const Stopwatch watch;
    const JoinedInputs inputs(tickets, facilities_.memory);
    run.stages[0] = watch.seconds();
    if (!audience.gone().stop_requested()) {
      engine.run(inputs.views(), audience.gone(), [&](std::span<const TensorView> outputs) {
        run.stages[1] = watch.seconds() - run.stages[0];
        run.outcomes = divide(tickets, outputs, witness);
      });
    }
    run.stages[2] = watch.seconds() - run.stages[1] - run.stages[0];
    if (!run.outcomes.empty()) run.rows = rows_in(tickets);
  } catch (...) {
    run.outcomes.clear();
    if (!audience.gone().stop_requested()) run.outcomes.emplace_back(Refusal::of_current());
  }
  if (run.outcomes.empty())
    run.outcomes.emplace_back(Refusal(Status::conflict, "the caller has left"));
  return run;
}

// A config can be wrong. Where only its word says that rows are independent, the first few batches
// are compared with one of their requests. Equal requests can hide a mixing, and are counted apart.
std::optional<BatchRunner::Witness> BatchRunner::witness_for(Engine& engine,
                                                             std::span<const Ticket> tickets,
                                                             const std::stop_token& stop) {
  if (signature_.row_mixing.empty() || tickets.size() == 1 || checked_[0] >= kBatchesToCheck)
    return std::nullopt;
  const std::vector<TensorView> last = tickets.back().inputs();
  const bool are_equal = std::ranges::all_of(tickets, [&](const Ticket& ticket) {
    return std::ranges::equal(ticket.inputs(), last, {}, &TensorView::bytes, &TensorView::bytes);
  });
  Witness witness = {&checked_[are_equal ? 1 : 0], Lease(facilities_.memory)};
  if (*witness.checked >= kBatchesToCheck) return std::nullopt;
  engine.run(last, stop, [&](std::span<const TensorView> outputs) {
    witness.outputs.clear();
    for (const TensorView& output : outputs)
      witness.outputs.push_back(copy_of(output, witness.lease));
  });
  return witness;
}

std::vector<Outcome> BatchRunner::divide(std::span<const Ticket> tickets,
                                         std::span<const TensorView> outputs,
                                         const std::optional<Witness>& witness) {
  const auto require_apart = [&](bool holds) {
    if (holds) return;
    if (joins_.exchange(false))
      facilities_.warn(model_ + ": its rows affect each other, so each request runs by itself");
    refuse(Status::conflict, "the rows affect each other");
  };
  const auto has_all_rows = [&](const TensorView& output) {
    return !output.shape.empty() && output.shape.front() == rows_in(tickets);
  };
  require_apart(tickets.size() == 1 || std::ranges::all_of(outputs, has_all_rows));
  std::vector<Outcome> outcomes;
  std::vector<TensorView> left(outputs.begin(), outputs.end());
  std::vector<TensorView> own = left;
  for (const Ticket& ticket : tickets) {
    for (size_t i = 0; i < left.size() && tickets.size() > 1; ++i)
      own[i] = take_rows(left[i], ticket.rows);
    outcomes.push_back(outcome_for(*ticket.inquiry, own));
  }
  if (!witness) return outcomes;
  require_apart(std::ranges::equal(witness->outputs, own, agree, &AnyTensor::view));
  ++*witness->checked;
  return outcomes;
}

Outcome BatchRunner::outcome_for(const Inquiry& inquiry, std::span<const TensorView> outputs) const
    try {
  Answer answer = {.lease = Lease(facilities_.memory)};
  for (const auto& [name, classes] : inquiry.outputs) {
    const auto port = std::ranges::find(signature_.outputs, name, &Signature::Port::name);
    const TensorView& output = outputs[port - signature_.outputs.begin()];
    if (classes > 0) {
      const Config::Port* stated = config_.find(name, true);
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
  return Refusal::of_current();
}

}  // namespace tilewise::serve
