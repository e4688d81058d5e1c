#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/box.hpp"

// Lowering and fusion rearrange a model's parameters, and fold them into each other. These records
// lead the gradient by a node's numbers back to them.

namespace tilewise {

/// The parameter that some values are copies of.
struct Origin {
  std::string parameter;
  std::function<Index(Index)> place;  ///< Of each value in the parameter. Unset: its own.

  Index at(Index value) const { return place ? place(value) : value; }
  /// That of a rearrangement, whose value i is `pick(i)` of these.
  Origin picked(std::function<Index(Index)> pick) const {
    return {parameter,
            [from = *this, pick = std::move(pick)](Index i) { return from.at(pick(i)); }};
  }
};

struct Lineage {
  /// x * scale + shift, for each channel.
  struct Stage {
    std::vector<float> scale;
    std::vector<float> shift;
    std::optional<Origin> scale_origin;
    std::optional<Origin> shift_origin;
  };
  /// The parameters in which a batch norm follows its moments.
  struct Running {
    std::string mean;
    std::string variance;
    double momentum = 0;  ///< The share of the old value that stays.
  };

  std::optional<Origin> weights;  ///< A convolution's.
  /// If any, they make up the node's own scale and shift, one after another.
  std::vector<Stage> stages;
  std::optional<Origin> slopes;  ///< A `negative_scale`.
  std::optional<Running> running;

  bool learns_scale() const {
    return std::ranges::any_of(stages,
                               [](const Stage& stage) { return stage.scale_origin.has_value(); });
  }

  /// All that get a gradient from the node.
  std::vector<std::string> parameters() const {
    std::vector<std::string> names;
    const auto add = [&](const std::optional<Origin>& origin) {
      if (origin) names.push_back(origin->parameter);
    };
    add(weights);
    add(slopes);
    for (const Stage& stage : stages) {
      add(stage.scale_origin);
      add(stage.shift_origin);
    }
    return names;
  }
};

}  // namespace tilewise
