#pragma once

#include "array/sink.hpp"
#include "backend/host_kernels.hpp"
#include "transform/statistics/statistics.hpp"

namespace tilewise {

/// Finds a range for each channel, in one or more passes over an array. Each rank of the job's
/// group writes a part.
class ChannelStatistics : public Sink {
 public:
  /// Returns how many times the whole array must be written to this sink.
  virtual int passes() const = 0;
  /// Call it after those passes. The sink then starts afresh.
  virtual Ranges take_ranges() = 0;
};

/// Calls `visit(channel, value)` for each valid, finite sample. If `joint`, the channel is 0.
template <class Visit>
void for_each_sample(const ArrayInfo& info, const View& pixels, bool joint, Visit visit) {
  const Validity validity(info);
  const bool has_markers = validity.has_markers() && cpu::may_hold_invalid(validity, pixels);
  with_type(pixels.dtype, [&]<class T>(T) {
    const ValidValues<T> valid(validity, pixels.channels);
    for_each_row(pixels.box, [&](Index z, Index y) {
      const T* sample = pixels.row<T>(z, y);
      for (Index x = 0; x < pixels.width(); ++x) {
        for (int c = 0; c < pixels.channels; ++c, ++sample) {
          if (has_markers && !valid.is_valid(sample - c, c)) continue;
          if (std::is_integral_v<T> || std::isfinite(static_cast<double>(*sample)))
            visit(joint ? 0 : c, *sample);
        }
      }
    });
  });
}

/// Plans the passes over an array, of which each rank of the job's group reads a part.
std::function<Ranges()> plan_statistics(Job& job, const Array& array,
                                        const std::shared_ptr<ChannelStatistics>& statistics);

}  // namespace tilewise
