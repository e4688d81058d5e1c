#pragma once

#include "pipeline/run.hpp"
#include "transform/statistics/tissue.hpp"
#include "transform/steps/pipeline.hpp"

namespace tilewise {

/// Plans and runs a `Job` for the caller.
using JobRunner = std::function<void(const JobPlanner&)>;

/// Plans a job that writes all of the array to `pixels`, contiguously. They may be in GPU memory.
JobPlanner load_job(const Array& array, std::byte* pixels, MemorySpace space = MemorySpace::host);

/// A list of images, which may be made only when they are asked for.
class ImageList {
 public:
  ImageList(std::vector<LazyImage> all = {});
  /// With `uniform`, they differ only in their pixels.
  ImageList(Index count, std::function<LazyImage(Index)> make, bool uniform)
      : count_(count), make_(std::move(make)), is_uniform_(uniform) {}

  Index size() const { return count_; }
  bool empty() const { return count_ == 0; }
  LazyImage operator[](Index i) const { return make_(i); }
  /// Returns how many images, from the first, must be opened to know all sizes and reading costs.
  Index representative_count() const { return is_uniform_ ? std::min<Index>(count_, 1) : count_; }
  bool is_uniform() const { return is_uniform_; }

 private:
  Index count_;
  std::function<LazyImage(Index)> make_;
  bool is_uniform_ = false;
};

/// The samples of an epoch. A sample is a pure function of the seed, the epoch and its index.
struct DataSet {
  struct Patches {
    std::vector<Index> size;                 ///< One length for all axes, or x, y[, z].
    std::vector<double> mpp;                 ///< Micrometres per pixel. Empty: the image's own.
    Index count = 0;                         ///< The number of patches in an epoch.
    std::optional<double> tissue_threshold;  ///< Unset: anywhere in the image.
  };

  struct Sample {
    Index index = 0;   ///< The index that seeds its augmentation.
    Index source = 0;  ///< The index of its image.
    Triple origin{};   ///< A patch's corner before it was augmented, in full-resolution pixels.
    ArrayPtr image;
    ArrayPtr mask;  ///< Null without masks.
  };

  /// Fails for every error that can be found without reading a pixel.
  void check() const;
  Index size() const { return patches ? patches->count : images.size(); }
  /// Returns the sample at an index in the epoch. It reads pixels only to find a slide's tissue,
  /// once.
  Sample sample(Index epoch, Index position, const JobRunner& run) const;
  /// Returns an image, or the patch at its centre, under a given augmentation.
  Sample central_sample(Index source, const AugmentParams& draw) const;
  /// Fails if the image has no tissue.
  std::shared_ptr<const Tissue> tissue_of(Index source, const JobRunner& run) const;
  std::string name_of(Index source) const;

  ImageList images;
  ImageList masks;  ///< None, or one for each image.
  std::vector<double> mask_fill;
  Pipeline pipeline;
  std::optional<Patches> patches;  ///< Unset: whole images.
  std::uint64_t seed = 0;
  bool shuffle = false;
  std::function<std::string(Index)> names;  ///< For messages. Unset: by number and file.
};

/// Fails unless the image can be a sample as it is: one time point, along known axes.
void check_sample(const ArrayInfo& info);

// The work that precedes training, so that it neither fails nor stalls later.

/// Returns the smallest budget in which each of the data set's jobs can run, under the pipeline's
/// most demanding augmentations. It reads no pixel.
Index min_job_bytes(const DataSet& data);

/// Finds the tissue of every image, and estimates its stain colours and statistics. A forked
/// process inherits the results. Returns the warnings.
std::vector<std::string> prepare(const DataSet& data, const Resources& resources);

}  // namespace tilewise
