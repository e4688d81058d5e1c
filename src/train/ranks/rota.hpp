#pragma once

#include <vector>

#include "core/box.hpp"

namespace tilewise {

/// Deals the samples of a step to lanes of ranks. All ranks make the same one.
class Rota {
 public:
  /// One feed of a lane.
  struct Turn {
    Interval places;
    Index coupled = 0;  ///< If not 0, the size of a batch that lanes run together.
  };

  /// The most of so many samples that a lane may get at once.
  static Index largest_share(Index samples, int lanes, bool balances);

  /// A feed has at most `together` samples. `coupled_batch` is as in `Course`.
  Rota(int lanes, Index together, Index coupled_batch)
      : speeds_(lanes, 1), together_(together), coupled_batch_(coupled_batch) {}

  /// Lanes are equally fast until this is called.
  void follow(std::vector<double> speeds) { speeds_ = std::move(speeds); }
  /// The first lanes each have some of a step that is too small for all.
  std::vector<Turn> turns(Interval step, int lane) const;

 private:
  Interval share_of(Interval places, int lane) const;

  std::vector<double> speeds_;
  Index together_;
  Index coupled_batch_;
};

}  // namespace tilewise
