#pragma once

#include <memory>
#include <string>

#include "array/sink.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// Copies a region of an array into a sink, in an AccessOrder that suits both. If there is none, it
/// spills the pixels to a SpillStore first. Constructing it claims the memory of all stages
/// upstream of the array.
class Transfer {
 public:
  /// Progress is reported under the name `stage`.
  Transfer(Job& job, const Array& array, const Box& region, Sink& sink, std::string stage);

  /// Starts the reader and the sink, copies every pixel, and finishes the sink.
  void run();

 private:
  bool is_banded() const {
    return order_ != AccessOrder::any || layout_.order == AccessOrder::rows;
  }
  Index bytes_per_row() const { return region_[kX].size() * info_.pixel_bytes(); }
  std::optional<View> direct_view(const Box& box) const;
  void open_reader(const Array& array);
  WorkEstimate work_estimate_to_write() const;
  void copy_tiles();
  void copy_bands(const Box& strip, const Extent& band, WriteBehind behind = {});
  /// Restores the tiles that an interrupted run wrote. Returns the box that is left to read.
  Box restore_bands(const Grid& bands, const Buffer& buffer);
  bool restore(const View& tile);
  void read_band(const View& band);
  void write_band(const View& band);
  void write(const View& pixels);
  void advance(const Box& box);
  void report(double fraction);

  Job& job_;
  const ArrayInfo& info_;
  Box region_;
  Sink& sink_;
  Sink::Layout layout_;
  std::string stage_;
  std::unique_ptr<Reader> reader_;
  AccessOrder order_;
  const Claim* band_claim_ = nullptr;
  std::atomic<Index> pixels_done_ = 0;
  std::atomic<double> fraction_reported_ = 0;
};

/// Plans a Transfer of the whole array. Returns the function that runs it, which keeps the sink
/// alive.
std::function<void()> plan_transfer(Job& job, const Array& array, std::shared_ptr<Sink> sink,
                                    std::string stage);

/// As `plan_transfer`, but each MPI rank of the job reads a part of the array, and sends it to the
/// root. Only the root has the sink, and all ranks are given its layout.
std::function<void()> plan_gather(Job& job, const Array& array, const Sink::Layout& layout,
                                  std::shared_ptr<Sink> sink, const std::string& stage);

/// Returns the part of an image that a rank reads. A rank whose part is empty still reads a pixel,
/// as upstream stages may need all ranks for a statistic.
inline Box at_least_one_pixel(const Box& part) { return part.empty() ? Box::of({1, 1, 1}) : part; }

}  // namespace tilewise
