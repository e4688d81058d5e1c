#pragma once

#include <any>
#include <map>

#include "backend/warp.hpp"
#include "core/array.hpp"
#include "core/process_lock.hpp"
#include "tilewise/step.hpp"
#include "transform/border.hpp"

namespace tilewise {

/// How a geometric step samples. What it leaves unset stays as earlier steps of the chain set it.
struct Sampling {
  std::optional<Interpolation> interpolation;
  std::optional<Border> border;
  std::vector<double> fill;
  std::optional<bool> antialias;
  bool is_resize = false;  ///< It uncovers no new ground, even where a side is rounded up.
};

/// An image that steps apply to. Beside its pixels it keeps the chain of geometric steps that made
/// them, so that one more such step can sample the chain's source afresh, and still only once.
class Picture {
 public:
  explicit Picture(Pyramid source);
  explicit Picture(ArrayPtr array) : Picture(Pyramid{{std::move(array)}}) {}

  const ArrayPtr& array() const { return array_; }
  const ArrayInfo& info() const { return array_->info(); }
  /// The source's levels, or only the array once it has been moved.
  Pyramid levels() const;

  /// `back` leads from the result, which has this extent, to this picture.
  Picture moved(std::span<const Leg> back, const Extent& extent, const Sampling& sampling) const;
  Picture moved(const Leg& back, const Extent& extent, const Sampling& sampling) const {
    return moved({&back, 1}, extent, sampling);
  }
  /// What lies outside the box is outside the image for later steps.
  Picture cropped(const Box& box, Border border, const std::vector<double>& fill) const;
  /// With this fill, if there is one, and holding labels if asked to or if it already does.
  Picture marked(const std::vector<double>& fill, bool labels) const;
  /// The same, with each of its arrays' descriptions changed. The change must keep their meaning.
  Picture redescribed(const std::function<void(ArrayInfo&)>& change) const;

  /// The file's stored values under the same geometry, where its reader has converted them and no
  /// step has computed with them. They are labels, or else have a scale. Null otherwise.
  const Picture* stored() const { return stored_.get(); }
  Picture with_stored(Picture stored) const;

  /// A step that led to this image, and the type of the pixels that it was given.
  struct AppliedStep {
    Step step;
    DType input_type;
  };
  const std::vector<AppliedStep>& steps_taken() const { return taken_; }
  /// This image, recorded as the result of `step` on `source`.
  Picture after(const Picture& source, Step step) const;
  /// The type whose range the values have. `clip` gives floats, but does not rescale them.
  DType range_type() const;

  /// The same geometry with other pixels. It ends the chain.
  Picture repainted(Pyramid levels) const;

  /// At most `pixels` pixels, evenly spread and never blended, for statistics.
  ArrayPtr sample(Index pixels) const;

  /// The same pixels, at the start of a new chain.
  Picture settled() const;
  /// The way back from here to where the picture was made, with a fence at each crop.
  const std::vector<Leg>& trail() const { return trail_; }

  /// The first value of this type that was kept under this key, by this picture or a copy. The
  /// value must not hold the picture.
  template <class T>
  T keep(const std::string& key, T value) const {
    std::any fresh = std::move(value);
    const ProcessLock lock;
    return std::any_cast<T>(
        kept_->try_emplace(typeid(T).name() + key, std::move(fresh)).first->second);
  }

 private:
  Picture successor() const;
  void note_uncovered(std::span<const Leg> back, const Extent& extent);
  Borders borders() const;
  std::vector<Leg> plain_legs(const Extent& extent) const;
  /// Reads a level that is up to `coarsest` times as coarse as the result.
  ArrayPtr resampled(const Extent& extent, double coarsest) const;

  Pyramid source_;
  // From the array to the source. A fence whose fill is empty follows the chain's border rule.
  std::vector<Leg> legs_;
  Interpolation interpolation_ = Interpolation::linear;
  std::optional<Border> border_;
  std::array<bool, 3> uncovered_{};  // Whether the chain reaches past the source along its axes.
  bool antialias_ = true;
  ArrayPtr array_;
  std::shared_ptr<const Picture> stored_;
  std::vector<Leg> trail_;
  std::vector<AppliedStep> taken_;
  std::shared_ptr<std::map<std::string, std::any>> kept_;
};

/// The way that undoes `legs`. Fences stay where they are.
std::vector<Leg> inverse_of(std::span<const Leg> legs);

}  // namespace tilewise
