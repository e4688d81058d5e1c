#include "train/distributed/distributed_optimizer.hpp"

namespace tilewise {

DistributedOptimizer::DistributedOptimizer(Job& job, const TrainingSetup& setup,
                                           RankMemoryPlan& memory_plan, ProcessGroup& all)
    : setup_(setup),
      list_(memory_plan.parameters()),
      all_(all),
      reduction_group_(all.split(0)),
      loop_(setup.config.cluster.asynchronous
                ? std::make_unique<UpdateLoop>(job, setup, list_, *reduction_group_)
                : nullptr),
      optimizer_(job, setup.config.optimizer, list_,
                 loop_ ? loop_->weights() : setup.model->parameters(),
                 setup.config.epochs * setup.steps_per_epoch()),
      reducer_(job, memory_plan.runner().device(), *reduction_group_, setup.config.cluster, list_,
               optimizer_.gradients()),
      sink_{list_.views_of(optimizer_.gradients().data()),
            [this](const std::string& name) { reducer_.complete(name); }} {}

DistributedOptimizer::StepResult DistributedOptimizer::step(
    Worker& worker, Index steps, TrainingState& state, const std::function<void()>& on_finite) {
  const double rate = optimizer_.learning_rate(state.step);
  if (loop_) {
    on_finite();
    auto [metric_sums, norm] = loop_->run(worker, steps, optimizer_, reducer_, state);
    broadcast_running_stats();
    return {steps, std::move(metric_sums), norm, rate};
  }
  StepStats findings = worker.forward_backward(sink_);
  reducer_.finish();
  findings.metric_sums.all_reduce(all_, setup_.criterion.outputs);
  const double scale = findings.metric_sums.gradient_scale();
  const double norm = optimizer_.norm(scale);
  if (!std::isfinite(norm)) throw NotFinite("the gradient is");
  const std::vector<BatchMoments> moments = moments_of_all(findings.moments);
  on_finite();
  // Nothing from here on can be cancelled.
  optimizer_.update(state.updates++, rate, scale, norm);
  for (const BatchMoments& some : moments) update_running_stats(some, setup_.model->parameters());
  return {1, std::move(findings.metric_sums), norm, rate};
}

// Lanes have the step's samples in their order.
std::vector<BatchMoments> DistributedOptimizer::moments_of_all(std::span<const BatchMoments> own) {
  if (setup_.config.model.batch_norm != ModelConfig::BatchNorm::train) return {};
  using Floats = std::vector<float>;
  std::vector<std::tuple<std::string, std::string, double, Floats, Floats>> plain;
  for (const auto& [running, mean, variance] : own)
    plain.emplace_back(running.mean, running.variance, running.momentum, mean, variance);
  std::vector<BatchMoments> moments;
  for (const auto& theirs : all_gather_values(all_, plain)) {
    for (const auto& [mean_name, variance_name, momentum, mean, variance] : theirs)
      moments.push_back({{mean_name, variance_name, momentum}, mean, variance});
  }
  return moments;
}

// Each asynchronous worker's running statistics have followed only its own samples.
void DistributedOptimizer::broadcast_running_stats() {
  if (setup_.config.model.batch_norm != ModelConfig::BatchNorm::train) return;
  for (const auto& [name, values] : setup_.model->parameters()) {
    if (!setup_.model->training_mode().parameters.contains(name))
      all_.broadcast(std::as_writable_bytes(values));
  }
}

}  // namespace tilewise
