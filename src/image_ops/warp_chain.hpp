#pragma once

#include <span>
#include <variant>
#include <vector>

#include "array/view.hpp"
#include "image_ops/elastic.hpp"

// The stages that make up a warp from output to source, where one affine map is not enough.

namespace tilewise {

/// The edge of an intermediate image, such as a crop. A position beyond it is moved inside by the
/// border rule (padding mode), or else its output pixel is set to `fill`.
struct BorderClamp {
  Extent extent;
  Border border = Border::constant;
  Pixel fill;

  /// Whether all these positions lie inside the image.
  bool contains(const Bounds& bounds) const;
};

using WarpStage = std::variant<Affine, Elastic, BorderClamp>;

/// Returns bounds on what a stage maps these positions to.
Bounds bounds_after(const WarpStage& stage, const Bounds& from);

/// Maps positions through a chain of stages, which must outlive it.
class ChainEvaluator {
 public:
  explicit ChainEvaluator(std::span<const WarpStage> stages);

  /// Maps the positions in place. Where one falls outside a BorderClamp with a constant border, its
  /// entry of `fills`, which must be null, becomes that stage's fill.
  void evaluate(std::span<Triple> positions, std::span<const Pixel*> fills);
  Triple evaluate(Triple position);

 private:
  std::span<const WarpStage> stages_;
  std::vector<ElasticField> fields_;
};

}  // namespace tilewise
