#include "train/distributed/worker.hpp"

#include "base/stopwatch.hpp"

namespace tilewise {
namespace {

void append_indices(std::span<const SampleAssignment::Share> shares,
                    std::vector<Interval>& indices) {
  for (const SampleAssignment::Share& share : shares) indices.push_back(share.indices);
}

}  // namespace

Worker::Worker(Job& job, const TrainingSetup& setup, RankMemoryPlan& memory_plan, ProcessGroup& all,
               const RankGrid& grid)
    : job_(job),
      setup_(setup),
      memory_plan_(memory_plan),
      all_(all),
      grid_(grid),
      replica_(grid.replica_of(all.rank())),
      own_replica_(all.split(replica_)),
      training_(agree_on_shard(*setup.training)),
      validation_(setup.validation ? agree_on_shard(*setup.validation) : RankShard{}),
      assignment_(grid.replicas, setup.training->micro_batch_size(), setup.sync_batch_size()) {
  if (const Index batch = setup.sync_batch_size(); batch > 0)
    last_batch_ = all.split(replica_ < setup.training->examples().count % batch ? 0 : 1);
}

RankShard Worker::agree_on_shard(const BatchProducer& producer) {
  RankMemoryPlan::StrategyTimes slowest = {0, 0};
  for (const auto& times : all_gather_values(all_, memory_plan_.strategy_times(producer))) {
    slowest.with_halo_exchange = std::max(slowest.with_halo_exchange, times.with_halo_exchange);
    slowest.with_recompute = std::max(slowest.with_recompute, times.with_recompute);
  }
  return {grid_.shard_of(all_.rank()), slowest.prefers_exchange()};
}

ProcessGroup& Worker::group_for(const SampleAssignment::Share& share) const {
  if (share.sync_batch_size == 0) return *own_replica_;
  return share.sync_batch_size < grid_.replicas ? *last_batch_ : all_;
}

void Worker::report(const std::string& stage, Index place, Index count) const {
  job_.report_progress(stage, static_cast<double>(place) / static_cast<double>(count));
}

void Worker::begin(Index epoch, Interval steps) {
  const Index size = setup_.config.samples_per_step();
  const Index count = setup_.training->examples().count;
  epoch_ = epoch;
  best_speed_ = 0;
  std::vector<Interval> micro_batches;
  for (Index step = steps.begin; step < steps.end; ++step)
    append_indices(steps_.emplace_back(assignment_.shares_for(
                       {step * size, std::min((step + 1) * size, count)}, replica_)),
                   micro_batches);
  cursor_.emplace(*setup_.training, epoch, std::move(micro_batches),
                  memory_plan_.reader_resources(), memory_plan_.gpu_memory(*setup_.training));
}

StepStats Worker::forward_backward(const GradientSink& sink) {
  const Examples& examples = setup_.training->examples();
  const GradientSink unfinished = {sink.values};
  const Index before = samples_seen_;
  const double waited = all_.seconds_waited();
  const Stopwatch watch;
  StepStats stats;
  for (const SampleAssignment::Share& share : steps_.front()) {
    report(text("epoch {} of {}", epoch_ + 1, setup_.config.epochs), share.indices.begin,
           examples.count);
    const StepInput input = {
        .micro_batch = cursor_->next(),
        .resources = cursor_->resources(),
        .rank_shard = training_,
        .groups = {own_replica_.get(), &group_for(share)},
        .whole_batch = static_cast<int>(std::max(share.sync_batch_size, share.indices.size())),
        .seed = RandomKey(setup_.config.seed)["dropout"][epoch_].bits(),
        .first_sample = share.indices.begin};
    setup_.trainer->forward_backward(memory_plan_.runner(), input,
                                     &share == &steps_.front().back() ? sink : unfinished, stats);
    if (!std::isfinite(stats.metric_sums.loss())) {
      throw NotFinite(text("the loss of {}{} is", input.whole_batch > 1 ? "the batch with " : "",
                           examples.location(input.micro_batch.examples.front())));
    }
    if (!input.groups.batch->is_root()) stats.moments.clear();
    samples_seen_ += share.indices.size();
  }
  if (!own_replica_->is_root()) stats.metric_sums = {};
  const double busy = watch.seconds() - (all_.seconds_waited() - waited);
  best_speed_ = std::max(best_speed_, static_cast<double>(samples_seen_ - before) / busy);
  steps_.pop_front();
  if (steps_.empty()) cursor_.reset();
  return stats;
}

void Worker::rebalance() {
  std::vector<double> speeds(grid_.replicas, HUGE_VAL);
  const std::vector<double> own = all_gather_values(all_, best_speed_);
  for (int rank = 0; rank < all_.size(); ++rank)
    speeds[grid_.replica_of(rank)] = std::min(speeds[grid_.replica_of(rank)], own[rank]);
  if (std::ranges::min(speeds) > 0) assignment_.set_speeds(std::move(speeds));
}

MetricSums Worker::evaluate(const BatchProducer& producer, Index count, const std::string& stage) {
  const bool validates = producer.purpose() == BatchProducer::Purpose::validation;
  std::vector<Interval> micro_batches;
  append_indices(SampleAssignment(grid_.replicas, producer.micro_batch_size(), 0)
                     .shares_for({0, count}, replica_),
                 micro_batches);
  BatchProducer::Cursor cursor(producer, 0, micro_batches, memory_plan_.reader_resources(),
                               memory_plan_.gpu_memory(producer));
  MetricSums metric_sums;
  for (Index i = 0; i < std::ssize(micro_batches); ++i) {
    report(stage, i, std::ssize(micro_batches));
    const StepInput input = {cursor.next(),
                             cursor.resources(),
                             validates ? validation_ : training_,
                             {own_replica_.get(), own_replica_.get()}};
    setup_.trainer->evaluate(memory_plan_.runner(), input, metric_sums);
    if (std::isfinite(metric_sums.loss())) continue;
    const std::string place = producer.examples().location(input.micro_batch.examples.front());
    throw NotFinite(validates ? text("the validation loss at {} is", place) : "the loss is");
  }
  if (!own_replica_->is_root()) metric_sums = {};
  metric_sums.all_reduce(all_, setup_.criterion.outputs);
  return metric_sums;
}

}  // namespace tilewise
