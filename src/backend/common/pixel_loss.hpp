#pragma once

#include "array/view.hpp"
#include "backend/common/across_channels.hpp"
#include "graph/ops/loss.hpp"

// The arithmetic of the losses, shared by all devices. `Values` acts as a pointer to floats.

namespace tilewise {

/// A Loss, and the shapes of its scores and target.
template <class Values>
struct LossParams {
  Loss::Kind kind;
  float ignored;
  Index channels;
  bool has_labels;
  bool is_weighted;
  Values class_weights;
};

/// The inputs are the scores and the target.
template <class Values>
LossParams<Values> loss_params_of(const Loss& loss, std::span<const View> inputs,
                                  Values class_weights) {
  return {loss.kind,
          loss.ignored,
          inputs[0].channels,
          inputs[1].channels < inputs[0].channels,
          !loss.class_weights.empty(),
          class_weights};
}

/// The loss of one pixel's scores against its target. With labels the channels exclude each other,
/// and their probabilities are a softmax. Otherwise each channel has its own sigmoid.
template <class Values>
class PixelLoss {
 public:
  TILEWISE_HOST_DEVICE PixelLoss(const LossParams<Values>& loss_params, Values scores,
                                 Values target)
      : params_(loss_params), scores_(scores), target_(target) {
    if (!params_.has_labels) return;
    largest_ = argmax(scores, params_.channels);
    for (Index c = 0; c < params_.channels; ++c) total_ += std::exp(scores[c] - scores[largest_]);
  }

  template <class Totals>
  TILEWISE_HOST_DEVICE void add_to(Totals totals) const {
    for (Index c = 0; c < params_.channels; ++c) {
      if (!counts(c)) continue;
      const double wanted = truth(c);
      const double probability = probability_of(c);
      const bool actual = wanted >= 0.5;
      const bool predicted = params_.has_labels ? c == largest_ : scores_[c] > 0;
      const double share = params_.has_labels ? wanted : 1;  // A label counts once.
      totals[LossReduce::counted] += share;
      totals[LossReduce::loss_weight] += share * weight(c);
      if (share > 0) totals[LossReduce::loss_sum] += weight(c) * loss_at(c);
      totals[LossReduce::absolute_error] += std::abs(scores_[c] - wanted);
      totals[LossReduce::at(LossReduce::true_positives, c)] +=
          static_cast<double>(actual && predicted);
      totals[LossReduce::at(LossReduce::predicted, c)] += static_cast<double>(predicted);
      totals[LossReduce::at(LossReduce::actual, c)] += static_cast<double>(actual);
      totals[LossReduce::at(LossReduce::intersection, c)] += probability * wanted;
      totals[LossReduce::at(LossReduce::cardinality, c)] += probability + wanted;
    }
  }

  template <class Out>
  TILEWISE_HOST_DEVICE void write_gradient(Values sums, Out out) const {
    double mixed = 0;  // The term that all channels share.
    for (Index c = 0; c < params_.channels && params_.has_labels; ++c)
      mixed += params_.kind == Kind::dice ? probability_of(c) * dice_derivative(sums, c)
                                          : truth(c) * weight(c);
    for (Index c = 0; c < params_.channels; ++c)
      out[c] = counts(c) ? static_cast<float>(gradient(sums, mixed, c)) : 0;
  }

 private:
  using Kind = Loss::Kind;

  TILEWISE_HOST_DEVICE bool counts(Index c) const {
    const float target = target_[params_.has_labels ? 0 : c];
    return !std::isnan(target) && target != params_.ignored;
  }
  TILEWISE_HOST_DEVICE double truth(Index c) const {
    return params_.has_labels ? static_cast<double>(target_[0] == static_cast<float>(c))
                              : target_[c];
  }
  TILEWISE_HOST_DEVICE double weight(Index c) const {
    return params_.is_weighted ? params_.class_weights[c] : 1;
  }
  TILEWISE_HOST_DEVICE double probability_of(Index c) const {
    if (params_.kind == Kind::squared_error) return 0;
    return params_.has_labels ? std::exp(scores_[c] - scores_[largest_]) / total_
                              : 1 / (1 + std::exp(-scores_[c]));
  }

  TILEWISE_HOST_DEVICE double loss_at(Index c) const {
    const double score = scores_[c];
    if (params_.kind == Kind::squared_error) return (score - truth(c)) * (score - truth(c));
    if (params_.has_labels) return scores_[largest_] - score + std::log(total_);
    return std::max(score, 0.0) - score * truth(c) + std::log1p(std::exp(-std::abs(score)));
  }

  TILEWISE_HOST_DEVICE double gradient(Values sums, double mixed, Index c) const {
    switch (params_.kind) {
      case Kind::cross_entropy: return mixed * (probability_of(c) - truth(c));
      case Kind::binary_cross_entropy: return probability_of(c) - truth(c);
      case Kind::squared_error: return 2 * (scores_[c] - truth(c));
      case Kind::dice: break;
    }
    const double slope = dice_derivative(sums, c);
    return probability_of(c) *
           (params_.has_labels ? slope - mixed : slope * (1 - probability_of(c)));
  }

  // Returns the derivative of the Dice loss with respect to a probability.
  TILEWISE_HOST_DEVICE double dice_derivative(Values sums, Index c) const {
    const double above =
        2.0 * sums[LossReduce::at(LossReduce::intersection, c)] + Loss::kDiceSmoothing;
    const double below = sums[LossReduce::at(LossReduce::cardinality, c)] + Loss::kDiceSmoothing;
    return (above / below - 2 * truth(c)) / below / static_cast<double>(params_.channels);
  }

  const LossParams<Values>& params_;
  Values scores_;
  Values target_;
  Index largest_ = 0;
  double total_ = 0;
};

/// Replaces the loss in the complete sums of a LossReduce, which has `size` values, by the Dice
/// loss.
template <class Totals>
TILEWISE_HOST_DEVICE void set_dice_loss(Totals totals, Index size) {
  const Index channels = (size - LossReduce::kTotals) / LossReduce::kCounts;
  double dice_sum = 0;
  for (Index c = 0; c < channels; ++c) {
    dice_sum += (2 * totals[LossReduce::at(LossReduce::intersection, c)] + Loss::kDiceSmoothing) /
                (totals[LossReduce::at(LossReduce::cardinality, c)] + Loss::kDiceSmoothing);
  }
  totals[LossReduce::loss_sum] = 1 - dice_sum / static_cast<double>(channels);
  totals[LossReduce::loss_weight] = 1;
}

}  // namespace tilewise
