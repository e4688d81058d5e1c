#include "backend/cpu/loss_kernels.hpp"

#include <cmath>

#include "backend/cpu/partials.hpp"
#include "backend/cpu/row_kernels.hpp"

namespace tilewise::cpu {
namespace {

using Kind = Loss::Kind;

// One pixel's scores beside its target. With labels the channels exclude each other, and their
// probabilities are a softmax. Otherwise each channel stands alone, behind a sigmoid.
class Comparison {
 public:
  Comparison(const Loss& loss, const Row& scores, const Row& targets)
      : loss_(loss),
        scores_(scores),
        targets_(targets),
        has_labels_(targets.channels < scores.channels),
        odds_(scores.channels) {}

  void go_to(Index pixel) {
    score_ = scores_[pixel];
    target_ = targets_[pixel];
    if (loss_.kind == Kind::squared_error) return;
    if (!has_labels_) {
      std::transform(score_, score_ + channels(), odds_.begin(),
                     [](float score) { return 1 / (1 + std::exp(-score)); });
      return;
    }
    largest_ = std::max_element(score_, score_ + channels()) - score_;
    double total = 0;
    for (Index c = 0; c < channels(); ++c)
      total += odds_[c] = std::exp(score_[c] - score_[largest_]);
    for (double& odds : odds_) odds /= total;
  }

  Index channels() const { return scores_.channels; }
  bool counts(Index c) const {
    const float target = target_[has_labels_ ? 0 : c];
    return !std::isnan(target) && target != loss_.ignored;
  }
  double truth(Index c) const {
    return has_labels_ ? static_cast<double>(*target_ == static_cast<float>(c)) : target_[c];
  }
  double weight(Index c) const { return loss_.class_weights.empty() ? 1 : loss_.class_weights[c]; }

  void add_to(double* totals) const {
    for (Index c = 0; c < channels(); ++c) {
      if (!counts(c)) continue;
      const double wanted = truth(c);
      const bool actual = wanted >= 0.5;
      const bool predicted = has_labels_ ? c == largest_ : score_[c] > 0;
      const double share = has_labels_ ? wanted : 1;  // A label counts once.
      totals[Tally::counted] += share;
      totals[Tally::loss_weight] += share * weight(c);
      if (share > 0) totals[Tally::loss_sum] += weight(c) * loss_at(c);
      totals[Tally::absolute_error] += std::abs(score_[c] - wanted);
      totals[Tally::at(Tally::hits, c)] += static_cast<double>(actual && predicted);
      totals[Tally::at(Tally::predicted, c)] += static_cast<double>(predicted);
      totals[Tally::at(Tally::actual, c)] += static_cast<double>(actual);
      totals[Tally::at(Tally::overlap, c)] += odds_[c] * wanted;
      totals[Tally::at(Tally::mass, c)] += odds_[c] + wanted;
    }
  }

  void write_gradient(const float* tally, float* out) const {
    double mixed = 0;  // What all channels share.
    for (Index c = 0; c < channels() && has_labels_; ++c)
      mixed += loss_.kind == Kind::dice ? odds_[c] * dice_slope(tally, c) : truth(c) * weight(c);
    const auto gradient = [&](Index c) {
      switch (loss_.kind) {
        case Kind::cross_entropy: return mixed * (odds_[c] - truth(c));
        case Kind::binary_cross_entropy: return odds_[c] - truth(c);
        case Kind::squared_error: return 2 * (score_[c] - truth(c));
        case Kind::dice: break;
      }
      const double slope = dice_slope(tally, c);
      return odds_[c] * (has_labels_ ? slope - mixed : slope * (1 - odds_[c]));
    };
    for (Index c = 0; c < channels(); ++c) out[c] = counts(c) ? static_cast<float>(gradient(c)) : 0;
  }

 private:
  double loss_at(Index c) const {
    const double score = score_[c];
    if (loss_.kind == Kind::squared_error) return (score - truth(c)) * (score - truth(c));
    if (has_labels_) return score_[largest_] - score - std::log(odds_[largest_]);
    return std::max(score, 0.0) - score * truth(c) + std::log1p(std::exp(-std::abs(score)));
  }

  // Of the loss, by a probability.
  double dice_slope(const float* tally, Index c) const {
    const double above = 2.0 * tally[Tally::at(Tally::overlap, c)] + Loss::kDiceSmoothing;
    const double below = tally[Tally::at(Tally::mass, c)] + Loss::kDiceSmoothing;
    return (above / below - 2 * truth(c)) / below / static_cast<double>(channels());
  }

  const Loss& loss_;
  Row scores_;
  Row targets_;
  bool has_labels_;
  std::vector<double> odds_;
  const float* score_ = nullptr;
  const float* target_ = nullptr;
  Index largest_ = 0;
};

class TallyKernel final : public Kernel {
 public:
  TallyKernel(Job& job, const Tally& op, const Layer& layer)
      : loss_(op.loss), partials_(job, layer) {}

  void restart() override { partials_.fill(0); }

  void run(std::span<const View> inputs, const View& /*output*/,
           std::byte* /*workspace*/) override {
    partials_.add(inputs[0], [&](int n, Index z, Index y, Interval columns, double* totals) {
      Comparison pixel(loss_, Row::of(inputs[0].sample(n), z, y, columns),
                       Row::of(inputs[1].sample(n), z, y, columns));
      for (Index i = 0; i < columns.size(); ++i) {
        pixel.go_to(i);
        pixel.add_to(totals);
      }
    });
  }

  void finish(const View& output) override {
    for (int n = 0; n < output.batch; ++n) {
      const std::span totals(partials_.of(n, 0), output.channels);
      for (Index slice = 1; slice < partials_.slices(); ++slice)
        std::transform(totals.begin(), totals.end(), partials_.of(n, slice), totals.begin(),
                       std::plus{});
      if (loss_.kind == Kind::dice) set_dice_loss(totals);
      std::ranges::transform(totals, output.sample(n).row<float>(0, 0),
                             [](double total) { return static_cast<float>(total); });
    }
  }

 private:
  static void set_dice_loss(std::span<double> totals) {
    const Index channels = (std::ssize(totals) - Tally::kTotals) / Tally::kCounts;
    double dice = 0;
    for (Index c = 0; c < channels; ++c) {
      dice += (2 * totals[Tally::at(Tally::overlap, c)] + Loss::kDiceSmoothing) /
              (totals[Tally::at(Tally::mass, c)] + Loss::kDiceSmoothing);
    }
    totals[Tally::loss_sum] = 1 - dice / static_cast<double>(channels);
    totals[Tally::loss_weight] = 1;
  }

  const Loss& loss_;
  Partials partials_;
};

class LossGradientKernel final : public Kernel {
 public:
  LossGradientKernel(const Job& job, const Loss& loss) : job_(job), loss_(loss) {}

  void run(std::span<const View> inputs, const View& output, std::byte* /*workspace*/) override {
    for_each_task(job_, output, [&](int n, const Box& box, int) {
      for_each_row(box, [&](Index z, Index y) {
        const auto row = [&](const View& view) { return Row::of(view.sample(n), z, y, box[kX]); };
        Comparison pixel(loss_, row(inputs[0]), row(inputs[1]));
        const float* tally = inputs.size() > 2 ? row(inputs[2]).data : nullptr;
        const Row out = row(output);
        for (Index i = 0; i < out.pixels; ++i) {
          pixel.go_to(i);
          pixel.write_gradient(tally, out[i]);
        }
      });
    });
  }

 private:
  const Job& job_;
  const Loss& loss_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_loss(Job& job, const Tally& op, const Layer& layer) {
  return std::make_unique<TallyKernel>(job, op, layer);
}

std::unique_ptr<Kernel> prepare_loss(Job& job, const LossGradient& op, const Layer& /*layer*/) {
  return std::make_unique<LossGradientKernel>(job, op.loss);
}

}  // namespace tilewise::cpu
