#pragma once

#include <any>
#include <map>

#include "array/array.hpp"
#include "image_ops/warp.hpp"
#include "platform/process_lock.hpp"
#include "tilewise/step.hpp"
#include "transform/geometry/border.hpp"

namespace tilewise {

/// How a geometric step samples. What it leaves unset stays as earlier steps of the chain set it.
struct Sampling {
  std::optional<Interpolation> interpolation;
  std::optional<Border> border;
  std::vector<double> fill;
  std::optional<bool> antialias;
  /// It exposes nothing outside the source, even where a side is rounded up.
  bool is_resize = false;
};

/// An image that steps apply to. Beside its pixels it keeps the chain of geometric steps that made
/// them, so that one more such step can resample the chain's source, and still interpolate only
/// once.
class LazyImage {
 public:
  explicit LazyImage(Pyramid source);
  explicit LazyImage(ArrayPtr array) : LazyImage(Pyramid{{std::move(array)}}) {}

  const ArrayPtr& array() const { return array_; }
  const ArrayInfo& info() const { return array_->info(); }
  /// Returns the source's pyramid, or only the array once it has been warped.
  Pyramid levels() const { return stages_.empty() ? source_ : Pyramid{{array_}}; }

  /// `back` maps the result, which has this extent, to this image.
  LazyImage transformed(std::span<const WarpStage> back, const Extent& extent,
                        const Sampling& sampling) const;
  LazyImage transformed(const WarpStage& back, const Extent& extent,
                        const Sampling& sampling) const {
    return transformed({&back, 1}, extent, sampling);
  }
  /// What lies outside the box is outside the image for later steps.
  LazyImage cropped(const Box& box, Border border, const std::vector<double>& fill) const;
  /// Returns a copy with this fill, if there is one, that holds labels if asked to or if it already
  /// does.
  LazyImage with_fill(const std::vector<double>& fill, bool labels) const;
  /// Returns a copy with each of its arrays' descriptions changed. The change must keep their
  /// meaning.
  LazyImage with_edited_info(const std::function<void(ArrayInfo&)>& change) const;

  /// The file's stored values under the same geometry, where its reader has converted them and no
  /// step has computed with them. They are labels, or else have a scale. Null otherwise.
  const LazyImage* stored() const { return stored_.get(); }
  LazyImage with_stored(LazyImage stored) const;

  /// A step that led to this image, and the type of the pixels that it was given.
  struct AppliedStep {
    Step step;
    DType input_type;
  };
  const std::vector<AppliedStep>& history() const { return history_; }
  /// This image, recorded as the result of `step` on `source`.
  LazyImage with_history(const LazyImage& source, Step step) const;
  /// The type whose range the values have. `clip` gives floats, but does not rescale them.
  DType range_type() const;

  /// Returns the same geometry with other pixels, which ends the chain.
  LazyImage with_pixels(Pyramid levels) const;

  /// Returns at most `pixels` pixels, evenly spread and never interpolated, for statistics.
  ArrayPtr sample(Index pixels) const;

  /// Returns the same pixels, at the start of a new chain.
  LazyImage with_new_chain() const;
  /// Returns the map from here to the original image, with a BorderClamp at each crop.
  const std::vector<WarpStage>& full_chain() const { return full_chain_; }

  /// Returns the first value of this type that was cached under this key, by this image or a copy.
  /// The value must not hold the image.
  template <class T>
  T cached(const std::string& key, T value) const {
    std::any fresh = std::move(value);
    const ProcessLock lock;
    return std::any_cast<T>(
        cache_->try_emplace(typeid(T).name() + key, std::move(fresh)).first->second);
  }

 private:
  LazyImage successor() const;
  void mark_uncovered_axes(std::span<const WarpStage> back, const Extent& extent);
  Borders borders() const;
  std::vector<WarpStage> simplified_stages(const Extent& extent) const;
  /// Reads a level that is up to `coarsest` times as coarse as the result.
  ArrayPtr resampled(const Extent& extent, double coarsest) const;

  Pyramid source_;
  // Maps the array to the source. A BorderClamp whose fill is empty follows the chain's border
  // rule.
  std::vector<WarpStage> stages_;
  Interpolation interpolation_ = Interpolation::linear;
  std::optional<Border> border_;
  std::array<bool, 3> uncovered_{};  // Whether the chain reaches past the source along its axes.
  bool antialias_ = true;
  ArrayPtr array_;
  std::shared_ptr<const LazyImage> stored_;
  std::vector<WarpStage> full_chain_;
  std::vector<AppliedStep> history_;
  std::shared_ptr<std::map<std::string, std::any>> cache_;
};

/// Returns the inverse of a chain. Each BorderClamp stays where it is.
std::vector<WarpStage> inverse_of(std::span<const WarpStage> stages);

}  // namespace tilewise
