#include "train/ranks/worker.hpp"

#include "core/stopwatch.hpp"

namespace tilewise {
namespace {

void append_places(std::span<const Rota::Turn> turns, std::vector<Interval>& places) {
  for (const Rota::Turn& turn : turns) places.push_back(turn.places);
}

}  // namespace

Worker::Worker(Job& job, const Course& course, Provisions& provisions, Group& all,
               const RankGrid& grid)
    : job_(job),
      course_(course),
      provisions_(provisions),
      all_(all),
      grid_(grid),
      lane_(grid.lane_of(all.rank())),
      own_lane_(all.split(lane_)),
      training_(agree_on_portion(*course.training)),
      validation_(course.validation ? agree_on_portion(*course.validation) : Portion{}),
      rota_(grid.lanes, course.training->together(), course.coupled_batch()) {
  if (const Index batch = course.coupled_batch(); batch > 0)
    last_batch_ = all.split(lane_ < course.training->examples().count % batch ? 0 : 1);
}

Portion Worker::agree_on_portion(const Feeder& feeder) {
  Provisions::Ways slowest = {0, 0};
  for (const Provisions::Ways& ways : from_all(all_, provisions_.ways_for(feeder))) slowest |= ways;
  return {grid_.shard_of(all_.rank()), slowest.prefers_layers()};
}

Group& Worker::group_for(const Rota::Turn& turn) const {
  if (turn.coupled == 0) return *own_lane_;
  return turn.coupled < grid_.lanes ? *last_batch_ : all_;
}

void Worker::report(const std::string& stage, Index place, Index count) const {
  job_.report_progress(stage, static_cast<double>(place) / static_cast<double>(count));
}

void Worker::begin(Index epoch, Interval steps) {
  const Index size = course_.config.samples_per_step();
  const Index count = course_.training->examples().count;
  epoch_ = epoch;
  best_speed_ = 0;
  std::vector<Interval> feeds;
  for (Index step = steps.begin; step < steps.end; ++step)
    append_places(
        steps_.emplace_back(rota_.turns({step * size, std::min((step + 1) * size, count)}, lane_)),
        feeds);
  cursor_.emplace(*course_.training, epoch, std::move(feeds), provisions_.feed_resources(),
                  provisions_.gpu_room(*course_.training));
}

Findings Worker::learn(const GradientSink& sink) {
  const Examples& examples = course_.training->examples();
  const GradientSink unfinished = {sink.values};
  const Index before = samples_learnt_;
  const double waited = all_.seconds_waited();
  const Stopwatch watch;
  Findings findings;
  for (const Rota::Turn& turn : steps_.front()) {
    report(text("epoch {} of {}", epoch_ + 1, course_.config.epochs), turn.places.begin,
           examples.count);
    const Lesson lesson = {
        .feed = cursor_->next(),
        .resources = cursor_->resources(),
        .portion = training_,
        .company = {own_lane_.get(), &group_for(turn)},
        .whole_batch = static_cast<int>(std::max(turn.coupled, turn.places.size())),
        .seed = Dice(course_.config.seed)["dropout"][epoch_].bits(),
        .first_sample = turn.places.begin};
    course_.learner->learn(provisions_.runner(), lesson,
                           &turn == &steps_.front().back() ? sink : unfinished, findings);
    if (!std::isfinite(findings.tallies.loss())) {
      throw NotFinite(text("the loss of {}{} is", lesson.whole_batch > 1 ? "the batch with " : "",
                           examples.place(lesson.feed.examples.front())));
    }
    if (!lesson.company.batch->is_root()) findings.moments.clear();
    samples_learnt_ += turn.places.size();
  }
  if (!own_lane_->is_root()) findings.tallies = {};
  const double busy = watch.seconds() - (all_.seconds_waited() - waited);
  best_speed_ = std::max(best_speed_, static_cast<double>(samples_learnt_ - before) / busy);
  steps_.pop_front();
  if (steps_.empty()) cursor_.reset();
  return findings;
}

void Worker::rebalance() {
  std::vector<double> speeds(grid_.lanes, HUGE_VAL);
  const std::vector<double> own = from_all(all_, best_speed_);
  for (int rank = 0; rank < all_.size(); ++rank)
    speeds[grid_.lane_of(rank)] = std::min(speeds[grid_.lane_of(rank)], own[rank]);
  if (std::ranges::min(speeds) > 0) rota_.follow(std::move(speeds));
}

Tallies Worker::evaluate(const Feeder& feeder, Index count, const std::string& stage) {
  const bool validates = feeder.purpose() == Feeder::Purpose::validation;
  std::vector<Interval> feeds;
  append_places(Rota(grid_.lanes, feeder.together(), 0).turns({0, count}, lane_), feeds);
  Feeder::Cursor cursor(feeder, 0, feeds, provisions_.feed_resources(),
                        provisions_.gpu_room(feeder));
  Tallies tallies;
  for (Index i = 0; i < std::ssize(feeds); ++i) {
    report(stage, i, std::ssize(feeds));
    const Lesson lesson = {cursor.next(),
                           cursor.resources(),
                           validates ? validation_ : training_,
                           {own_lane_.get(), own_lane_.get()}};
    course_.learner->evaluate(provisions_.runner(), lesson, tallies);
    if (std::isfinite(tallies.loss())) continue;
    const std::string place = feeder.examples().place(lesson.feed.examples.front());
    throw NotFinite(validates ? text("the validation loss at {} is", place) : "the loss is");
  }
  if (!own_lane_->is_root()) tallies = {};
  tallies.sum_over(all_, course_.criterion.outputs);
  return tallies;
}

}  // namespace tilewise
