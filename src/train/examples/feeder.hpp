#pragma once

#include "train/examples/examples.hpp"
#include "train/examples/feed.hpp"
#include "train/loader.hpp"

namespace tilewise {

/// Those that always change what values mean.
Pipeline steps_for_validation(const Pipeline& augment);

/// Makes an epoch's feeds. Small samples are made whole and ahead of their use. Others stay lazy.
class Feeder {
 public:
  enum class Purpose { training, validation };
  struct Shape {
    ArrayInfo image;
    Index example = 0;  ///< The first that has it.
  };

  /// Opens every file, and fails for all that is wrong and can be told without reading a pixel.
  /// The examples must outlive it.
  Feeder(const TrainingConfig& config, const Examples& examples, Purpose purpose);

  const Examples& examples() const { return examples_; }
  /// Those that samples have under the most demanding draws.
  const std::vector<Shape>& shapes() const { return shapes_; }
  /// How many samples a feed has at most.
  int together() const { return together_; }
  /// Makes feeds of at most this many, of which a rank may read only its slabs.
  void limit(Index most, bool in_slabs);
  Purpose purpose() const { return purpose_; }
  /// What the files of all examples hold at the most.
  Index stored_bytes() const { return stored_bytes_ * examples_.count; }
  bool uses_tissue() const { return uses_tissue_; }
  Index least_bytes(int threads) const;
  Index wanted_bytes(int threads) const;
  /// Of the batches that are made ahead, if they are.
  Index largest_batch() const;
  Effort effort_per_pixel() const;
  /// Masks are divided by this.
  void set_mask_unit(double unit) { *mask_unit_ = unit; }

  /// Goes through some places of an epoch.
  class Cursor {
   public:
    /// Each feed's places are given. The resources state the memory for all that they need.
    Cursor(const Feeder& feeder, Index epoch, std::vector<Interval> feeds,
           const Resources& resources, const std::optional<Loader::GpuRoom>& gpu);

    Feed next();
    /// For a feed's job.
    const Resources& resources() const { return resources_; }

   private:
    const Feeder& feeder_;
    Index epoch_;
    std::vector<Interval> feeds_;
    size_t taken_ = 0;
    Resources resources_;
    std::optional<Loader> loader_;
  };

 private:
  void survey(const TrainingConfig& config);
  Index batch_bytes() const;
  Feed feed_of(std::span<const DataSet::Sample> samples) const;
  /// Calls `visit` for each kind of example under each of the most demanding draws.
  void for_each_extreme(const std::function<void(const DataSet::Sample&)>& visit) const;

  const Examples& examples_;
  Purpose purpose_;
  bool uses_tissue_;
  std::shared_ptr<double> mask_unit_ = std::make_shared<double>(1);
  std::shared_ptr<DataSet> data_;
  std::vector<Index> kinds_;  // Examples that stand for all in the cost of reading.
  std::vector<Shape> shapes_;
  Index sample_bytes_ = 0;  // Of the largest.
  Index stored_bytes_ = 0;  // The same.
  int most_together_ = 1;
  int together_ = 1;
  bool prefetches_ = false;
};

}  // namespace tilewise
