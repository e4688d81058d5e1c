#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "array/array_info.hpp"
#include "cost/work.hpp"

namespace tilewise {

class Job;

/// The order in which boxes are read or written. A strip is a vertical slab of the image, and a
/// band is some consecutive rows of a strip or of the image. Rows may be skipped, and so may all
/// but one box of a strip.
enum class AccessOrder {
  any,     ///< Any box, from many threads at once.
  rows,    ///< Bands as wide as the region, top to bottom, plane after plane, one at a time.
  strips,  ///< Each of `Reader::strips` in turn, in bands along the first axis, one at a time.
};

/// How a Reader will be used.
struct Access {
  Box region;  ///< No box reaches outside this.
  /// Strips must start at multiples of this from the region's origin.
  Extent alignment{1, 1, 1};
  /// The height of the band that the caller will hold, in rows or planes. A reader of
  /// AccessOrder::strips chooses the strips' width, so it claims that band's memory too.
  Index band = 0;
  bool once = false;  ///< No pixel is read twice.
  /// The caller's time for each pixel of a band, if it can work in parallel with the reader.
  TimeCost consumer;
  /// A reader of AccessOrder::strips whose bands are slow may report the fraction that it has
  /// computed.
  std::function<void(double)> on_progress;
};

/// The resources with which a caller writes bands while the reader computes the next. With 0
/// threads, writing and reading alternate.
struct WriteBehind {
  int threads = 0;
  int bands = 0;  ///< How many bands may be queued, besides the one being read.
};

/// The access of one run (a Job) to an Array.
class Reader {
 public:
  virtual ~Reader() = default;

  /// Called after `Budget::resolve`. Does what must precede the first read, such as spilling the
  /// source to a scratch file.
  virtual void start() {}
  /// For AccessOrder::strips: returns the boxes that divide the region. Call it after `start`.
  virtual std::vector<Box> strips() const { return {}; }
  /// For AccessOrder::strips: returns the caller's share of the threads and the memory.
  virtual WriteBehind write_behind() const { return {}; }
  /// Fills the view, which has the array's type and channels, and contiguous rows.
  virtual void read(const View& out) = 0;

  // The rest are optional fast paths, for readers of AccessOrder::any.

  /// Whether each row of a box costs a system call, so that threads should not share a row.
  virtual bool reads_by_rows() const { return false; }
  /// The box's pixels, if they lie in host memory as contiguous rows, with `Pages::kReadSlack`
  /// bytes readable after them.
  virtual std::optional<View> peek(const Box& /*box*/) { return std::nullopt; }
  /// Whether `read` takes views, with any strides, in the memory of the job's GPU.
  virtual bool fills_device() const { return false; }
  /// The value of every pixel in the box, if they are known to be equal without any work.
  virtual std::optional<Pixel> constant_value(const Box& /*box*/) { return std::nullopt; }
};

/// Returns a number that no array of the process has had.
Index new_array_id();

/// An image or a volume whose pixels are produced on demand. Immutable, and so thread-safe.
class Array {
 public:
  explicit Array(ArrayInfo info);
  virtual ~Array() = default;

  const ArrayInfo& info() const { return info_; }
  /// Returns a number that is unique among the process's arrays.
  Index id() const { return id_; }
  virtual AccessOrder order() const { return AccessOrder::any; }
  /// The size of the tiles that are cheapest to read whole, if any. They may be read in any order,
  /// and concurrently.
  virtual std::optional<Extent> tile() const { return std::nullopt; }
  /// An array of just these channels, which `info` describes, if that saves reading the others.
  virtual std::shared_ptr<const Array> with_channels(std::span<const int> /*channels*/,
                                                     const ArrayInfo& /*info*/) const {
    return nullptr;
  }
  /// Makes a reader and claims its memory from the job's budget, but reads no pixel. The array must
  /// outlive the reader.
  virtual std::unique_ptr<Reader> open(Job& job, const Access& access) const = 0;

 private:
  ArrayInfo info_;
  Index id_;
};

using ArrayPtr = std::shared_ptr<const Array>;

/// Returns the size of all of an array's pixels, or 0 for a null array.
inline Index bytes_of(const ArrayPtr& array) {
  return array ? array->info().box().volume() * array->info().pixel_bytes() : 0;
}

/// One level of a pyramid, which holds an image at several resolutions, finest first.
struct Level {
  ArrayPtr array;
  std::array<double, 3> downsample{1, 1, 1};  ///< Relative to level 0.
  /// How far this level begins before level 0 does, in the pixels of level 0.
  std::array<double, 3> offset{};
};
using Pyramid = std::vector<Level>;

/// Returns the same pixels with other metadata, which must have the same extent, channels and type.
ArrayPtr with_info(ArrayPtr array, ArrayInfo info);

}  // namespace tilewise
