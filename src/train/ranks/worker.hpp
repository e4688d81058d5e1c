#pragma once

#include "train/ranks/provisions.hpp"
#include "train/ranks/rota.hpp"

namespace tilewise {

/// Training has diverged. The message is a subject with its verb, such as "the loss is".
struct NotFinite : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Does one rank's share of steps and of validation.
class Worker {
 public:
  /// Collective. The runner's basis must be set.
  Worker(Job& job, const Course& course, Provisions& provisions, Group& all, const RankGrid& grid);

  bool exchanges_halos() const { return training_.by_layers; }
  /// The most that tensors and their halos have taken at once.
  Index activation_bytes() const { return provisions_.runner().most_activation_bytes(); }

  /// Starts to read some steps of an epoch, which count from its first.
  void begin(Index epoch, Interval steps);
  /// Runs the rank's share of the next of those. Only the first rank of a lane has tallies, and of
  /// a batch norm's ranks only the first has moments.
  Findings learn(const GradientSink& sink);
  /// The samples that this has gone through in the lane.
  Index samples_learnt() const { return samples_learnt_; }
  /// Collective. Gives lanes shares to suit their speeds since `begin`.
  void rebalance();

  /// Collective. Runs the feeder's first samples, and returns the sum of all lanes.
  Tallies evaluate(const Feeder& feeder, Index count, const std::string& stage);

 private:
  Portion agree_on_portion(const Feeder& feeder);
  Group& group_for(const Rota::Turn& turn) const;
  void report(const std::string& stage, Index place, Index count) const;

  Job& job_;
  const Course& course_;
  Provisions& provisions_;
  Group& all_;
  RankGrid grid_;
  int lane_;
  std::unique_ptr<Group> own_lane_;
  std::unique_ptr<Group> last_batch_;  // The lanes that have some of an epoch's last.
  Portion training_;
  Portion validation_;
  Rota rota_;

  Index epoch_ = 0;
  std::deque<std::vector<Rota::Turn>> steps_;
  std::optional<Feeder::Cursor> cursor_;
  Index samples_learnt_ = 0;
  double best_speed_ = 0;
};

}  // namespace tilewise
