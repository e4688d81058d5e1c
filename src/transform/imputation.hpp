// Fills in invalid pixels before a network sees them, and marks its output there as invalid.

#pragma once

#include <condition_variable>

#include "array/array.hpp"
#include "backend/device.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {

/// Finds the pixels of a network's output that lie on invalid pixels of its input image.
class InvalidFinder {
 public:
  /// `source` is a reader of AccessOrder::any for the image. The arguments must outlive the finder.
  InvalidFinder(Job& job, const ArrayInfo& info, Reader& source);

  /// Sets each pixel of `out` to `marker` if `back` maps its centre to an invalid pixel of the
  /// image. `back` may only scale and translate.
  void mark(const View& out, const Affine& back, const Pixel& marker);

  /// Returns the largest extent of a box that `read` takes.
  const Extent& piece() const { return piece_; }
  void read(const Box& box, const std::function<void(const View&)>& use);

 private:
  Job& job_;
  const ArrayInfo& info_;
  Reader& source_;
  std::unique_ptr<Device> device_;
  Extent piece_;
  ObjectPool<Buffer> buffers_;
};

/// The mean of each channel's valid values, once some run has needed it.
struct ValidMeans {
  bool by_plane = false;      ///< Whether each plane has its own means.
  std::vector<float> values;  ///< Guarded by a ProcessLock.
};

/// Reads float32 pixels with each NaN replaced by the mean of its channel's valid values, or by 0
/// if there is none. The means take a pass over the image, when the first NaN is read.
class ImputingReader final : public Reader {
 public:
  /// The region may reach past the array, where each value is `outside`.
  ImputingReader(Job& job, const Array& array, const Box& region, double outside,
                 std::shared_ptr<ValidMeans> means);

  void start() override { source_->start(); }
  void read(const View& out) override;
  bool reads_by_rows() const override { return source_->reads_by_rows(); }
  bool fills_device() const override { return source_->fills_device(); }
  std::optional<View> peek(const Box& box) override;

  /// As `InvalidFinder::mark`, for a result of what has been read so far.
  void mark(const View& out, const Affine& back, const Pixel& marker) {
    if (has_seen_nan_) finder_->mark(out, back, marker);
  }

 private:
  std::span<const float> means();
  Index first_of_plane(Index z) const { return means_->by_plane ? z * info_.channels : 0; }
  void add_pieces();

  Job& job_;
  const ArrayInfo& info_;
  std::unique_ptr<Reader> source_;
  std::unique_ptr<Device> device_;
  std::optional<InvalidFinder> finder_;  // Unset if no value can be NaN.
  std::shared_ptr<ValidMeans> means_;
  std::atomic<bool> has_seen_nan_ = false;

  // Each thread that needs the means helps to find them.
  std::mutex mutex_;
  std::condition_variable piece_added_;
  std::atomic<Index> pieces_begun_ = 0;
  Index pieces_added_ = 0;
  std::vector<double> sums_;
  std::vector<double> counts_;
  std::exception_ptr failure_;
};

/// Returns a float32 array as an ImputingReader gives it. An array of another type is unchanged.
ArrayPtr imputed(ArrayPtr array);

/// Sets the mask to its background wherever the image, which has the same size, is invalid.
ArrayPtr masked_where_invalid(ArrayPtr mask, const ArrayPtr& image);

}  // namespace tilewise
