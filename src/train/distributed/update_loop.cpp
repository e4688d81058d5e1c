#include "train/distributed/update_loop.hpp"

#include <cstring>

namespace tilewise {
namespace {

void add_counts(ProcessGroup& group, const Histogram& own, Histogram& to) {
  for (const Histogram& theirs : all_gather_values(group, own)) {
    for (const auto& [value, count] : theirs) to[value] += count;
  }
}

// Adds, and leaves zeros.
void pour(const Buffer& from, float* to) {
  for (Index i = 0; i < from.size() / Index{sizeof(float)}; ++i)
    to[i] += std::exchange(from.as<float>()[i], 0);
}

}  // namespace

UpdateLoop::UpdateLoop(Job& job, const TrainingSetup& setup, const ParameterList& list,
                       ProcessGroup& group)
    : setup_(setup), list_(list), group_(group) {
  for (Buffer* buffer : {&fresh_, &weights_, &waiting_}) {
    *buffer = job.budget().allocate(list.bytes());
    std::memset(buffer->data(), 0, buffer->size());
  }
}

void UpdateLoop::copy_weights(const NamedValues& from, const NamedValues& to) const {
  for (const std::string& name : list_.names())
    std::ranges::copy(from.at(name), to.at(name).begin());
}

std::pair<MetricSums, double> UpdateLoop::run(Worker& worker, Index steps, Optimizer& optimizer,
                                              GradientReducer& sum, TrainingState& state) {
  copy_weights(setup_.model->parameters(), weights());
  ready_ = {};
  seen_ = {};
  updates_ = state.updates;
  const auto guarded = [this](const auto& act) {
    try {
      act();
    } catch (...) {
      has_failed_ = true;
      throw;
    }
  };
  const auto publish = [&] {
    copy_weights(weights(), setup_.model->parameters());
    state.updates = updates_;
  };
  try {
    CommThread loop(group_);
    loop.push([&] { guarded([&] { update(optimizer, sum, state.step); }); });
    guarded([&] { work(worker, steps, optimizer); });
    loop.wait();
  } catch (...) {
    publish();  // A run that is interrupted saves them.
    throw;
  }
  publish();
  add_counts(ProcessGroup::self(), seen_.mini_batches, state.async_stats.mini_batches);
  add_counts(group_, seen_.staleness, state.async_stats.staleness);
  return {std::exchange(tallies_, {}), norm_};
}

void UpdateLoop::work(Worker& worker, Index steps, const Optimizer& optimizer) {
  const NamedValues& model = setup_.model->parameters();
  const GradientSink sink = {list_.views_of(fresh_.as<float>())};
  std::unique_lock lock(mutex_);
  for (Index step = 0; step < steps && !has_failed_; ++step) {
    const Index version = updates_;
    if (setup_.config.cluster.predict) {
      optimizer.predict(rate_, static_cast<double>(staleness_ + 1), model);
    } else {
      copy_weights(weights(), model);
    }
    lock.unlock();
    const Index before = worker.samples_seen();
    const StepStats findings = worker.forward_backward(sink);
    for (const BatchMoments& moments : findings.moments) update_running_stats(moments, model);
    lock.lock();
    if (worker.samples_seen() == before) continue;
    pour(fresh_, waiting_.as<float>());
    ready_.metric_sums.add(findings.metric_sums);
    ready_.samples += worker.samples_seen() - before;
    ready_.versions.push_back(version);
  }
  ready_.are_last = true;
}

void UpdateLoop::update(Optimizer& optimizer, GradientReducer& sum, Index first_step) {
  Index applied = 0;  // Samples.
  Backoff patience;
  for (bool is_over = false; !is_over && !has_failed_;) {
    std::unique_lock lock(mutex_);
    Ready taken = std::exchange(ready_, {.are_last = ready_.are_last});
    if (taken.samples > 0) pour(waiting_, optimizer.gradients().data());
    lock.unlock();
    std::array counts = {static_cast<double>(taken.samples), taken.are_last ? 0.0 : 1.0};
    group_.all_reduce(counts);
    const auto samples = static_cast<Index>(counts[0]);
    is_over = counts[1] == 0;
    if (samples == 0) {
      patience.wait();
      continue;
    }
    taken.metric_sums.all_reduce(group_, setup_.criterion.outputs);
    sum.finish();
    tallies_.add(taken.metric_sums);
    norm_ = optimizer.norm(taken.metric_sums.gradient_scale());
    if (!std::isfinite(norm_)) throw NotFinite("the gradient is");
    lock.lock();
    rate_ = optimizer.learning_rate(first_step + applied / setup_.config.samples_per_step());
    optimizer.update(updates_, rate_, taken.metric_sums.gradient_scale(), norm_);
    for (const Index version : taken.versions) ++seen_.staleness[staleness_ = updates_ - version];
    ++seen_.mini_batches[samples];
    ++updates_;
    applied += samples;
    patience = {};
  }
}

}  // namespace tilewise
