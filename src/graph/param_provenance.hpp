#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/box.hpp"

// Lowering and fusion rearrange a model's parameters, and fold them into each other. These records
// map the gradient of a node's constants back to those parameters.

namespace tilewise {

/// The parameter that some values are copies of.
struct ParamRef {
  std::string parameter;
  /// The index of each value in the parameter. Unset, it is the identity.
  std::function<Index(Index)> index_of;

  Index at(Index value) const { return index_of ? index_of(value) : value; }
  /// Returns the reference of a rearrangement, whose value i is value `pick(i)` of these.
  ParamRef gathered(std::function<Index(Index)> pick) const {
    return {parameter,
            [from = *this, pick = std::move(pick)](Index i) { return from.at(pick(i)); }};
  }
};

struct ParamProvenance {
  /// x * scale + shift, for each channel.
  struct Stage {
    std::vector<float> scale;
    std::vector<float> shift;
    std::optional<ParamRef> scale_origin;
    std::optional<ParamRef> shift_origin;
  };
  /// The names of a batch norm's running mean and variance.
  struct RunningStats {
    std::string mean;
    std::string variance;
    double momentum = 0;  ///< The weight of the old value.
  };

  std::optional<ParamRef> weights;  ///< The weights of a convolution.
  /// If there are any, they compose to the node's own scale and shift.
  std::vector<Stage> stages;
  std::optional<ParamRef> slopes;  ///< The `negative_scale` of a PReLU.
  std::optional<RunningStats> running;

  bool learns_scale() const {
    return std::ranges::any_of(stages,
                               [](const Stage& stage) { return stage.scale_origin.has_value(); });
  }

  /// Lists the parameters that get a gradient from the node.
  std::vector<std::string> parameters() const {
    std::vector<std::string> names;
    const auto add = [&](const std::optional<ParamRef>& origin) {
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
