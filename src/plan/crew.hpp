#pragma once

#include "core/forecast.hpp"

namespace tilewise {

/// The three stages of a pass.
struct Workload {
  /// Decoding or encoding.
  struct Side {
    Toll toll;
    Index pieces = 1;  ///< The most threads that one step keeps busy.

    double seconds(int threads) const {
      return toll.seconds(static_cast<double>(std::min<Index>(threads, pieces)));
    }
  };

  Side load;
  double layer_seconds = 0;  ///< On all threads.
  Side emit;
  bool layers_need_threads = true;  ///< Beside a GPU, each side has them all while the other waits.

  /// If all threads take the stages in turn.
  double seconds_in_turn(int threads) const {
    return load.seconds(threads) + layer_seconds + emit.seconds(threads);
  }
  /// The slowest team's.
  double seconds(const Crew& crew, int threads) const;
};

/// The fastest division of the threads, if that is well ahead of taking turns. It leaves the queues
/// to the caller.
std::optional<Crew> divide_threads(const Workload& work, int threads);

}  // namespace tilewise
