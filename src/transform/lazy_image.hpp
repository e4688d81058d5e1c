#pragma once

#include <any>
#include <map>

#include "array/array.hpp"
#include "image_ops/warp.hpp"
#include "platform/process_lock.hpp"
#include "tilewise/step.hpp"
#include "transform/geometry/border.hpp"

namespace tilewise {

/// How a geometric transform step resamples. Unset members keep the values from earlier steps of
/// the chain (see LazyImage).
struct Sampling {
  std::optional<Interpolation> interpolation;
  std::optional<Border> border;
  std::vector<double> fill;
  std::optional<bool> antialias;
  /// Whether the step only resizes, and so shows nothing outside the source, even where a size is
  /// rounded up.
  bool is_resize = false;
};

/// An image that transform steps, such as `rotate`, apply to. It remembers its chain: the
/// consecutive geometric steps that made it. A further geometric step is composed with the chain
/// and resamples the chain's source, so pixels are interpolated only once.
class LazyImage {
 public:
  explicit LazyImage(Pyramid source);
  explicit LazyImage(ArrayPtr array);

  const ArrayPtr& array() const { return array_; }
  const ArrayInfo& info() const { return array_->info(); }
  /// Returns the source's pyramid, or only the array once it has been warped.
  Pyramid levels() const;

  /// Adds a geometric step. `back` maps pixels of the result, which has this extent, to this image.
  LazyImage transformed(std::span<const WarpStage> back, const Extent& extent,
                        const Sampling& sampling) const;
  LazyImage transformed(const WarpStage& back, const Extent& extent,
                        const Sampling& sampling) const {
    return transformed({&back, 1}, extent, sampling);
  }
  /// Crops the image. Later steps treat what lies outside the box as outside the image.
  LazyImage cropped(const Box& box, Border border, const std::vector<double>& fill) const;
  /// Returns a copy whose background is `fill`, unless that is empty. With `labels`, the copy is
  /// marked as a label image.
  LazyImage with_fill(const std::vector<double>& fill, bool labels) const;
  /// Returns a copy with `change` applied to the ArrayInfo of each of its arrays. The change must
  /// not alter what the pixels mean.
  LazyImage with_edited_info(const std::function<void(ArrayInfo&)>& change) const;

  /// Returns the file's raw values (palette indices, or unscaled values) under the same geometry.
  /// Null unless the reader converted them, and no step has changed the values since.
  const LazyImage* stored() const { return stored_.get(); }
  LazyImage with_stored(LazyImage stored) const;

  /// A transform step that led to this image, and the type of the pixels that it was given.
  struct AppliedStep {
    Step step;
    DType input_type;
  };
  const std::vector<AppliedStep>& history() const { return history_; }
  /// This image, recorded as the result of `step` on `source`.
  LazyImage with_history(const LazyImage& source, Step step) const;
  /// The type whose range the values have. `clip` gives floats, but does not rescale them.
  DType range_type() const;

  /// Returns an image of these pixels that starts a new chain, but keeps `full_chain`.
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
  /// Resamples from a pyramid level that is up to `coarsest` times as coarse as the result.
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

/// Returns the inverse of a chain. Each BorderClamp keeps its place between its neighbours.
std::vector<WarpStage> inverse_of(std::span<const WarpStage> stages);

}  // namespace tilewise
