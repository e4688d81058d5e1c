#pragma once

#include "backend/across_channels.hpp"
#include "backend/gradient_ops.hpp"
#include "core/view.hpp"

// The losses, on every device. `Values` acts as a pointer to floats.

namespace tilewise {

/// A Loss, and the shape of what it compares.
template <class Values>
struct Criteria {
  Loss::Kind kind;
  float ignored;
  Index channels;
  bool has_labels;
  bool is_weighted;
  Values class_weights;
};

/// The inputs are the scores and the target.
template <class Values>
Criteria<Values> criteria_of(const Loss& loss, std::span<const View> inputs, Values class_weights) {
  return {loss.kind,
          loss.ignored,
          inputs[0].channels,
          inputs[1].channels < inputs[0].channels,
          !loss.class_weights.empty(),
          class_weights};
}

/// One pixel's scores beside its target. With labels the channels exclude each other, and their
/// probabilities are a softmax. Otherwise each channel stands alone, behind a sigmoid.
template <class Values>
class Comparison {
 public:
  TILEWISE_ANYWHERE Comparison(const Criteria<Values>& criteria, Values scores, Values target)
      : by_(criteria), scores_(scores), target_(target) {
    if (!by_.has_labels) return;
    largest_ = index_of_largest(scores, by_.channels);
    for (Index c = 0; c < by_.channels; ++c) total_ += std::exp(scores[c] - scores[largest_]);
  }

  template <class Totals>
  TILEWISE_ANYWHERE void add_to(Totals totals) const {
    for (Index c = 0; c < by_.channels; ++c) {
      if (!counts(c)) continue;
      const double wanted = truth(c);
      const double probability = odds(c);
      const bool actual = wanted >= 0.5;
      const bool predicted = by_.has_labels ? c == largest_ : scores_[c] > 0;
      const double share = by_.has_labels ? wanted : 1;  // A label counts once.
      totals[Tally::counted] += share;
      totals[Tally::loss_weight] += share * weight(c);
      if (share > 0) totals[Tally::loss_sum] += weight(c) * loss_at(c);
      totals[Tally::absolute_error] += std::abs(scores_[c] - wanted);
      totals[Tally::at(Tally::hits, c)] += static_cast<double>(actual && predicted);
      totals[Tally::at(Tally::predicted, c)] += static_cast<double>(predicted);
      totals[Tally::at(Tally::actual, c)] += static_cast<double>(actual);
      totals[Tally::at(Tally::overlap, c)] += probability * wanted;
      totals[Tally::at(Tally::mass, c)] += probability + wanted;
    }
  }

  template <class Out>
  TILEWISE_ANYWHERE void write_gradient(Values tally, Out out) const {
    double mixed = 0;  // What all channels share.
    for (Index c = 0; c < by_.channels && by_.has_labels; ++c)
      mixed += by_.kind == Kind::dice ? odds(c) * dice_slope(tally, c) : truth(c) * weight(c);
    for (Index c = 0; c < by_.channels; ++c)
      out[c] = counts(c) ? static_cast<float>(gradient(tally, mixed, c)) : 0;
  }

 private:
  using Kind = Loss::Kind;

  TILEWISE_ANYWHERE bool counts(Index c) const {
    const float target = target_[by_.has_labels ? 0 : c];
    return !std::isnan(target) && target != by_.ignored;
  }
  TILEWISE_ANYWHERE double truth(Index c) const {
    return by_.has_labels ? static_cast<double>(target_[0] == static_cast<float>(c)) : target_[c];
  }
  TILEWISE_ANYWHERE double weight(Index c) const {
    return by_.is_weighted ? by_.class_weights[c] : 1;
  }
  TILEWISE_ANYWHERE double odds(Index c) const {
    if (by_.kind == Kind::squared_error) return 0;
    return by_.has_labels ? std::exp(scores_[c] - scores_[largest_]) / total_
                          : 1 / (1 + std::exp(-scores_[c]));
  }

  TILEWISE_ANYWHERE double loss_at(Index c) const {
    const double score = scores_[c];
    if (by_.kind == Kind::squared_error) return (score - truth(c)) * (score - truth(c));
    if (by_.has_labels) return scores_[largest_] - score + std::log(total_);
    return std::max(score, 0.0) - score * truth(c) + std::log1p(std::exp(-std::abs(score)));
  }

  TILEWISE_ANYWHERE double gradient(Values tally, double mixed, Index c) const {
    switch (by_.kind) {
      case Kind::cross_entropy: return mixed * (odds(c) - truth(c));
      case Kind::binary_cross_entropy: return odds(c) - truth(c);
      case Kind::squared_error: return 2 * (scores_[c] - truth(c));
      case Kind::dice: break;
    }
    const double slope = dice_slope(tally, c);
    return odds(c) * (by_.has_labels ? slope - mixed : slope * (1 - odds(c)));
  }

  // Of the loss, by a probability.
  TILEWISE_ANYWHERE double dice_slope(Values tally, Index c) const {
    const double above = 2.0 * tally[Tally::at(Tally::overlap, c)] + Loss::kDiceSmoothing;
    const double below = tally[Tally::at(Tally::mass, c)] + Loss::kDiceSmoothing;
    return (above / below - 2 * truth(c)) / below / static_cast<double>(by_.channels);
  }

  const Criteria<Values>& by_;
  Values scores_;
  Values target_;
  Index largest_ = 0;
  double total_ = 0;
};

/// Makes the loss of a complete tally, of `size` values, that of its Dice scores.
template <class Totals>
TILEWISE_ANYWHERE void set_dice_loss(Totals totals, Index size) {
  const Index channels = (size - Tally::kTotals) / Tally::kCounts;
  double dice = 0;
  for (Index c = 0; c < channels; ++c) {
    dice += (2 * totals[Tally::at(Tally::overlap, c)] + Loss::kDiceSmoothing) /
            (totals[Tally::at(Tally::mass, c)] + Loss::kDiceSmoothing);
  }
  totals[Tally::loss_sum] = 1 - dice / static_cast<double>(channels);
  totals[Tally::loss_weight] = 1;
}

}  // namespace tilewise
