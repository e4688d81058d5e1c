#include "train/optimizer.hpp"

#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

namespace tilewise {
namespace {

using Kind = OptimizerConfig::Kind;

constexpr size_t kPieceSize = 1 << 16;
constexpr double kClipGuard = 1e-6;
enum List { grads, means, squares };

int lists_for(const OptimizerConfig& config) { return config.kind == Kind::sgd ? 2 : 3; }

}  // namespace

Index Optimizer::bytes_for(const OptimizerConfig& config, const ParameterList& list) {
  return list.bytes() * lists_for(config);
}

Optimizer::Optimizer(Job& job, const OptimizerConfig& config, const ParameterList& list,
                     const NamedValues& weights, Index steps)
    : threads_(job.threads()),
      config_(config),
      steps_(steps),
      memory_(job.budget().allocate(bytes_for(config, list))) {
  std::memset(memory_.data(), 0, memory_.size());
  for (const std::string& name : list.names()) {
    const std::span<float> all = weights.at(name);
    parameters_[name] = {all, count_};
    for (size_t first = 0; first < all.size(); first += kPieceSize) {
      slices_.push_back({all.subspan(first, std::min(kPieceSize, all.size() - first)), count_});
      count_ += std::ssize(slices_.back().values);
    }
  }
}

NamedValues Optimizer::state() const {
  NamedValues state;
  for (const auto& [name, whole] : parameters_) {
    for (int i = means; i < lists_for(config_); ++i)
      state[(i == means ? "optimizer.mean." : "optimizer.square.") + name] = {
          list(i) + whole.offset, whole.values.size()};
  }
  return state;
}

double Optimizer::learning_rate(Index step) const {
  const auto share = [](Index part, Index whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  if (step < config_.warmup) return config_.learning_rate * share(step + 1, config_.warmup);
  const double gone = share(step - config_.warmup, steps_ - config_.warmup);
  switch (config_.decay) {
    case OptimizerConfig::Decay::linear: return config_.learning_rate * (1 - gone);
    case OptimizerConfig::Decay::cosine:
      return config_.learning_rate * (1 + std::cos(std::numbers::pi * gone)) / 2;
    case OptimizerConfig::Decay::none: break;
  }
  return config_.learning_rate;
}

double Optimizer::norm(double scale) const {
  std::vector<double> sums(slices_.size());
  parallel_for(threads_, std::ssize(slices_), [&](Index i, int) {
    const float* first = list(grads) + slices_[i].offset;
    double sum = 0;
#pragma omp simd simdlen(8) reduction(+ : sum)
    for (size_t k = 0; k < slices_[i].values.size(); ++k) sum += double{first[k]} * first[k];
    sums[i] = sum;
  });
  return scale * std::sqrt(std::reduce(sums.begin(), sums.end()));
}

void Optimizer::update(Index number, double rate, double scale, double norm) {
  if (config_.clip) scale *= std::min(*config_.clip / (norm + kClipGuard), 1.0);
  parallel_for(threads_, std::ssize(slices_), [&](Index i, int) {
    const ParamSlice& slice = slices_[i];
    config_.kind == Kind::sgd
        ? sgd_update(slice, static_cast<float>(rate), static_cast<float>(scale))
        : adam_update(slice, number, rate, static_cast<float>(scale));
    std::fill_n(list(grads) + slice.offset, slice.values.size(), 0);
  });
}

void Optimizer::predict(double rate, double updates, const NamedValues& to) const {
  const double momentum = config_.momentum;
  const auto reach =
      static_cast<float>(rate * momentum * (1 - std::pow(momentum, updates)) / (1 - momentum));
  for (const auto& [name, whole] : parameters_) {
    std::transform(whole.values.begin(), whole.values.end(), list(means) + whole.offset,
                   to.at(name).begin(),
                   [&](float weight, float velocity) { return weight - reach * velocity; });
  }
}

void Optimizer::sgd_update(const ParamSlice& slice, float rate, float scale) const {
  const auto momentum = static_cast<float>(config_.momentum);
  const auto decay = static_cast<float>(config_.weight_decay);
  const float* gradient = list(grads) + slice.offset;
  float* velocity = list(means) + slice.offset;
#pragma omp simd
  for (size_t i = 0; i < slice.values.size(); ++i) {
    velocity[i] = momentum * velocity[i] + (scale * gradient[i] + decay * slice.values[i]);
    slice.values[i] -= rate * velocity[i];
  }
}

void Optimizer::adam_update(const ParamSlice& slice, Index number, double rate, float scale) const {
  const auto debias = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(number + 1));
  };
  const auto [first, second] = config_.betas;
  const bool is_decoupled = config_.kind == Kind::adamw;
  const auto decay = static_cast<float>(is_decoupled ? 0 : config_.weight_decay);
  const auto kept = static_cast<float>(is_decoupled ? 1 - rate * config_.weight_decay : 1);
  const auto to_mean = static_cast<float>(1 - first);
  const auto to_square = static_cast<float>(1 - second);
  const auto step_size = static_cast<float>(rate / debias(first));
  const auto bias_correction = static_cast<float>(1 / std::sqrt(debias(second)));
  const auto epsilon = static_cast<float>(config_.epsilon);
  const float* gradient = list(grads) + slice.offset;
  float* mean = list(means) + slice.offset;
  float* square = list(squares) + slice.offset;
#pragma omp simd
  for (size_t i = 0; i < slice.values.size(); ++i) {
    const float grad = scale * gradient[i] + decay * slice.values[i];
    mean[i] += to_mean * (grad - mean[i]);
    square[i] += to_square * (grad * grad - square[i]);
    slice.values[i] = kept * slice.values[i] -
                      step_size * mean[i] / (std::sqrt(square[i]) * bias_correction + epsilon);
  }
}

}  // namespace tilewise
