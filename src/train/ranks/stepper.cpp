#include "train/ranks/stepper.hpp"

namespace tilewise {

Stepper::Stepper(Job& job, const Course& course, Provisions& provisions, Group& all)
    : course_(course),
      list_(provisions.parameters()),
      all_(all),
      summing_(all.split(0)),
      loop_(course.config.cluster.asynchronous
                ? std::make_unique<UpdateLoop>(job, course, list_, *summing_)
                : nullptr),
      optimizer_(job, course.config.optimizer, list_,
                 loop_ ? loop_->weights() : course.trainee->parameters(),
                 course.config.epochs * course.steps_per_epoch()),
      sum_(job, provisions.runner().device(), *summing_, course.config.cluster, list_,
           optimizer_.gradients()),
      sink_{list_.views_of(optimizer_.gradients().data()),
            [this](const std::string& name) { sum_.complete(name); }} {}

Stepper::Stride Stepper::take(Worker& worker, Index steps, TrainingState& state,
                              const std::function<void()>& vouch) {
  const double rate = optimizer_.learning_rate(state.step);
  if (loop_) {
    vouch();
    auto [tallies, norm] = loop_->run(worker, steps, optimizer_, sum_, state);
    take_roots_statistics();
    return {steps, std::move(tallies), norm, rate};
  }
  Findings findings = worker.learn(sink_);
  sum_.finish();
  findings.tallies.sum_over(all_, course_.criterion.outputs);
  const double scale = findings.tallies.gradient_scale();
  const double norm = optimizer_.norm(scale);
  if (!std::isfinite(norm)) throw NotFinite("the gradient is");
  const std::vector<BatchMoments> moments = moments_of_all(findings.moments);
  vouch();
  // Nothing from here on can be cancelled.
  optimizer_.update(state.updates++, rate, scale, norm);
  for (const BatchMoments& some : moments) follow(some, course_.trainee->parameters());
  return {1, std::move(findings.tallies), norm, rate};
}

// Lanes have the step's samples in their order.
std::vector<BatchMoments> Stepper::moments_of_all(std::span<const BatchMoments> own) {
  if (course_.config.model.batch_norm != ModelConfig::BatchNorm::train) return {};
  using Floats = std::vector<float>;
  std::vector<std::tuple<std::string, std::string, double, Floats, Floats>> plain;
  for (const auto& [running, mean, variance] : own)
    plain.emplace_back(running.mean, running.variance, running.momentum, mean, variance);
  std::vector<BatchMoments> moments;
  for (const auto& theirs : from_all(all_, plain)) {
    for (const auto& [mean_name, variance_name, momentum, mean, variance] : theirs)
      moments.push_back({{mean_name, variance_name, momentum}, mean, variance});
  }
  return moments;
}

// Each asynchronous worker's running statistics have followed only its own samples.
void Stepper::take_roots_statistics() {
  if (course_.config.model.batch_norm != ModelConfig::BatchNorm::train) return;
  for (const auto& [name, values] : course_.trainee->parameters()) {
    if (!course_.trainee->tracing().parameters.contains(name))
      all_.broadcast(std::as_writable_bytes(values));
  }
}

}  // namespace tilewise
