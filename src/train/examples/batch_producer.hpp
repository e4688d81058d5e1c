#pragma once

#include "array/array.hpp"
#include "pipeline/job.hpp"
#include "train/data/loader.hpp"
#include "train/examples/examples.hpp"
#include "train/execution/graph_runner.hpp"

namespace tilewise {

/// A micro-batch: samples of one shape that go through a network together.
struct SampleBatch {
  std::vector<Index> examples;
  std::vector<ArrayPtr> images;  ///< The images and the masks are float32.
  std::vector<ArrayPtr> masks;
  std::vector<float> values;  ///< The labels or regression targets of each example in turn.
  std::optional<OwnedMask> tissue;
};

/// A job for the readers of one micro-batch, within a part of another job's budget.
class ReaderJob {
 public:
  /// The regions are those of the images and of the masks, which are padded to them.
  ReaderJob(const Resources& resources, const SampleBatch& micro_batch,
            const std::array<Box, 2>& regions, float ignored);

  /// Returns the readers of the images and those of the masks.
  std::vector<std::vector<Reader*>> start();
  Index min_bytes() { return job_->budget().min_bytes(); }
  const WorkEstimate& work_estimate_per_pixel() const { return work_estimate_; }

 private:
  std::optional<Job> job_;
  std::array<std::vector<std::unique_ptr<Reader>>, 2> readers_;
  WorkEstimate work_estimate_;
};

/// Returns the augmentation's transform steps that validation needs too: the unconditional
/// conversions of colour or type.
Pipeline steps_for_validation(const Pipeline& augment);

/// Makes an epoch's micro-batches. Small samples are prefetched whole. Larger ones are read as the
/// network streams over them.
class BatchProducer {
 public:
  enum class Purpose { training, validation };
  struct Shape {
    ArrayInfo image;
    Index example = 0;  ///< The first example that has this shape.
  };

  /// Opens every file, and fails for every error that can be found without reading a pixel. The
  /// examples must outlive it.
  BatchProducer(const TrainingConfig& config, const Examples& examples, Purpose purpose);

  const Examples& examples() const { return examples_; }
  /// Returns the shapes that samples have under the most demanding augmentations.
  const std::vector<Shape>& shapes() const { return shapes_; }
  /// Returns the most samples that a micro-batch has.
  int micro_batch_size() const { return micro_batch_size_; }
  /// Limits the samples of a micro-batch. With `is_sharded`, each rank reads only its part of a
  /// sample, so nothing is prefetched.
  void limit(Index max_size, bool is_sharded);
  Purpose purpose() const { return purpose_; }
  /// Returns an upper bound on the bytes of all examples' stored pixels.
  Index stored_bytes() const { return stored_bytes_ * examples_.count; }
  bool uses_tissue() const { return uses_tissue_; }
  Index min_bytes(int threads) const;
  Index max_bytes(int threads) const;
  /// Returns the size of the largest prefetched batch.
  Index largest_batch() const;
  WorkEstimate work_estimate_per_pixel() const;
  /// Sets the value that masks are divided by, such as 255 for black-and-white ones.
  void set_mask_unit(double unit) { *mask_unit_ = unit; }

  /// Iterates over some micro-batches of an epoch.
  class Cursor {
   public:
    /// Each micro-batch is given by its indices. `resources.memory` bounds the memory for loading
    /// them.
    Cursor(const BatchProducer& producer, Index epoch, std::vector<Interval> micro_batches,
           const Resources& resources, const std::optional<Loader::GpuMemory>& gpu);

    SampleBatch next();
    /// Returns the resources of a ReaderJob.
    const Resources& resources() const { return resources_; }

   private:
    const BatchProducer& batch_producer_;
    Index epoch_;
    std::vector<Interval> micro_batches_;
    size_t taken_ = 0;
    Resources resources_;
    std::optional<Loader> loader_;
  };

 private:
  void scan_examples(const TrainingConfig& config);
  Index batch_bytes() const;
  SampleBatch micro_batch_of(std::span<const DataSet::Sample> samples) const;
  /// Calls `visit` for each of `representatives_` under each of the most demanding augmentations.
  void for_each_extreme(const std::function<void(const DataSet::Sample&)>& visit) const;

  const Examples& examples_;
  Purpose purpose_;
  bool uses_tissue_;
  std::shared_ptr<double> mask_unit_ = std::make_shared<double>(1);
  std::shared_ptr<DataSet> data_;
  std::vector<Index> representatives_;  // Examples that cover all sizes and reading costs.
  std::vector<Shape> shapes_;
  Index sample_bytes_ = 0;  // The size of the largest sample.
  Index stored_bytes_ = 0;  // The stored size of the largest sample.
  int max_micro_batch_size_ = 1;
  int micro_batch_size_ = 1;
  bool prefetches_ = false;
};

}  // namespace tilewise
