#pragma once

#include "core/run.hpp"
#include "transform/pipeline.hpp"
#include "transform/tissue.hpp"

namespace tilewise {

/// Runs a job for the caller.
using JobRunner = std::function<void(const JobPlanner&)>;

/// Plans a job that writes all of the array to `pixels`, without gaps. They may be on its GPU.
JobPlanner loading(const Array& array, std::byte* pixels, Place place = Place::host);

/// A list of pictures, which may be made only when they are asked for.
class Pictures {
 public:
  Pictures(std::vector<Picture> all = {});
  /// With `alike`, they differ only in their pixels.
  Pictures(Index count, std::function<Picture(Index)> make, bool alike)
      : count_(count), make_(std::move(make)), alike_(alike) {}

  Index size() const { return count_; }
  bool empty() const { return count_ == 0; }
  Picture operator[](Index i) const { return make_(i); }
  /// How many of the first ones stand for all, in size and in the cost of reading.
  Index kinds() const { return alike_ ? std::min<Index>(count_, 1) : count_; }
  bool is_alike() const { return alike_; }

 private:
  Index count_;
  std::function<Picture(Index)> make_;
  bool alike_ = false;
};

/// What an epoch is made of. A sample is a pure function of the seed, the epoch and its index.
struct DataSet {
  struct Patches {
    std::vector<Index> size;                 ///< One side, or x, y and perhaps z.
    std::vector<double> mpp;                 ///< Empty: the image's own spacing.
    Index count = 0;                         ///< In an epoch.
    std::optional<double> tissue_threshold;  ///< Unset: anywhere in the image.
  };

  struct Sample {
    Index index = 0;   ///< The one that its draw has.
    Index source = 0;  ///< Which image.
    Triple origin{};   ///< A patch's corner before it was augmented, in the pixels of level 0.
    ArrayPtr image;
    ArrayPtr mask;  ///< Null without masks.
  };

  /// Fails for all that is wrong and can be told without reading a pixel.
  void check() const;
  Index size() const { return patches ? patches->count : images.size(); }
  /// The sample at a place in the epoch. It reads pixels only to find a slide's tissue, once.
  Sample sample(Index epoch, Index place, const JobRunner& run) const;
  /// An image, or the patch at its centre, under a given draw.
  Sample central_sample(Index source, const Draw& draw) const;
  /// Fails if the image has none.
  std::shared_ptr<const Tissue> tissue_of(Index source, const JobRunner& run) const;
  std::string name_of(Index source) const;

  Pictures images;
  Pictures masks;  ///< None, or one for each image.
  std::vector<double> mask_fill;
  Pipeline pipeline;
  std::optional<Patches> patches;  ///< Unset: whole images.
  std::uint64_t seed = 0;
  bool shuffle = false;
  std::function<std::string(Index)> names;  ///< For messages. Unset: by number and file.
};

/// Fails unless the image can be a sample as it is: one time point, along known axes.
void check_sample(const ArrayInfo& info);

}  // namespace tilewise
