#pragma once

#include <unordered_map>

#include "array/sink.hpp"
#include "objects/runs.hpp"
#include "pipeline/scratch_bytes.hpp"
#include "threads/object_pool.hpp"

namespace tilewise::objects {

/// Says which pixels of a mask, or of a network's output, belong to objects, and their classes.
struct ForegroundRule {
  enum class Kind {
    values,      ///< Each value other than 0 is a class.
    above,       ///< `channel` is above the threshold, which gives class 1.
    complement,  ///< The same, for 1 minus `channel`.
    argmax,      ///< The largest channel is the class, and the first is the background.
  };

  Kind kind = Kind::values;
  int channel = 0;
  float threshold = 0.5;
  /// Whether values other than probabilities are an error, as the user chose no threshold.
  bool needs_probabilities = false;
  /// Whether values that look like intensities are an error, as nothing says that they are classes.
  bool may_be_intensities = false;
  /// Whether a pixel that is 0 in all channels is background, as where --tissue skipped it.
  bool skips_zeros = false;
  /// For `above` and `complement`: if there are any, the largest is the class, counted from 1.
  std::vector<int> class_channels;
  std::vector<Index> classes;  ///< The classes that count. Empty: all.
  std::vector<int> extras;     ///< Further channels to store.
  Index margin = 0;            ///< Pixels this near the image's edge are background.

  /// Returns the number of values that are stored for each pixel: the one that the rule tested,
  /// and then the extras.
  Index stored() const { return kind == Kind::values ? 0 : 1 + std::ssize(extras); }
};

/// The foreground of one tile.
struct ForegroundTile {
  void clear();
  /// Appends pixels, in raster order. Their values are the caller's to append.
  void add(Packed begin, Index length, Index label) {
    if (labels.empty() || labels[last_item] != label) last_item = item_of(label);
    if (!runs.empty() && runs.back().end() == begin && runs.back().item == last_item) {
      runs.back().length += length;
    } else {
      runs.push_back({begin, static_cast<std::uint16_t>(length), last_item});
    }
  }
  std::uint16_t item_of(Index label);

  std::vector<Run> runs;
  std::vector<Index> labels;  ///< The classes that `Run::item` refers to.
  std::vector<float> values;  ///< `ForegroundRule::stored` of them for each pixel of the runs.
  std::unordered_map<Index, std::uint16_t> items;
  std::uint16_t last_item = 0;
};

/// A sink that keeps only the foreground, which is all that any method looks at. So a network runs
/// once, and its dense output is never stored.
class Foreground final : public Sink {
 public:
  /// Foreground pixels of one class in one row.
  struct Segment {
    Point first;
    Index length;
    Index label;
    const float* values;
    Index offset;  ///< Where `read_values` finds the values again.
  };

  static Tiling tiling_of(const ArrayInfo& fields);
  static Layout layout_of(const ArrayInfo& fields);

  /// The arguments must outlive it.
  Foreground(Job& job, const ArrayInfo& fields, const ForegroundRule& rule);

  Layout layout() const override { return layout_of(fields_); }
  void start() override;
  void write(const View& pixels) override;

  const Tiling& tiling() const { return tiling_; }
  const ForegroundRule& rule() const { return rule_; }
  ObjectPool<ForegroundTile>& buffers() const { return buffers_; }

  // The rest is for after the last `write`, and is thread-safe.

  /// Whether the values that the rule tested are probabilities, whose mean is an object's score.
  bool has_probabilities() const { return are_probabilities_; }
  /// Returns the largest of all extra values.
  float largest_extra() const { return largest_extra_; }
  /// Whether the tiles that a box touches are all background.
  bool is_empty(const Box& box) const;
  void get(Index tile, ForegroundTile& content) const;
  void put(Index tile, const ForegroundTile& content);
  void for_each_segment(const Box& box, const std::function<void(const Segment&)>& visit) const;
  void read_values(Index offset, std::span<float> values) const {
    store_.read(offset, std::as_writable_bytes(values));
  }

 private:
  void add_classes(const View& row, Packed first, ForegroundTile& content) const;
  void add_scores(const View& row, Packed first, ForegroundTile& content);
  void classify(std::span<const float> scores, std::span<int> classes, std::span<float> tested);
  int class_of(const float* pixel) const;
  void check_probabilities(const float* pixel, float tested);
  bool counts(Index label) const {
    return rule_.classes.empty() || std::ranges::count(rule_.classes, label) > 0;
  }

  const ArrayInfo& fields_;
  const ForegroundRule& rule_;
  Tiling tiling_;
  ScratchBytes store_;
  ScratchLists<Run> runs_;
  ScratchLists<Index> labels_;
  ScratchLists<float> values_;
  mutable ObjectPool<ForegroundTile> buffers_{[] { return ForegroundTile(); }};
  std::atomic<bool> are_probabilities_;
  std::mutex mutex_;
  float largest_extra_ = 0;
};

/// Returns a mask's value as a class. Fails if it needs more than 32 bits.
std::int32_t as_class(Index label);

}  // namespace tilewise::objects
