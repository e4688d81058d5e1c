#pragma once

#include <optional>

#include "cost/work.hpp"

namespace tilewise {

/// How a pass divides its threads. If producers or consumers have none, the layers' threads do
/// their work.
struct ThreadSplit {
  int producers = 0;  ///< They decode and transform ahead of the layers.
  int layers = 1;
  int consumers = 0;     ///< They encode behind the layers.
  int loads_ahead = 0;   ///< The depth of the queue before the layers.
  int bands_behind = 0;  ///< The depth of the queue after them, in bands of output rows.
};

/// The three stages of a pass: loading, the layers, and emitting.
struct Workload {
  /// Decoding or encoding.
  struct HostStage {
    TimeCost time_cost;
    Index max_threads = 1;  ///< The most threads that this stage can keep busy.

    double seconds(int threads) const {
      return time_cost.seconds(static_cast<double>(std::min<Index>(threads, max_threads)));
    }
  };

  HostStage load;
  double layer_seconds = 0;  ///< The time on all threads.
  HostStage emit;
  bool layers_need_threads = true;  ///< With a GPU, loading and emitting each have all threads.

  /// The time if all threads run the stages one after another.
  double serial_seconds(int threads) const {
    return load.seconds(threads) + layer_seconds + emit.seconds(threads);
  }
  /// The time with such overlap of the stages as the split allows.
  double seconds(const ThreadSplit& split, int threads) const;
};

/// Returns the fastest split of the threads, if that is clearly faster than running the stages
/// serially. It leaves the queue depths to the caller.
std::optional<ThreadSplit> divide_threads(const Workload& work, int threads);

}  // namespace tilewise
