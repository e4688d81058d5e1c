// One job holds the model, the optimiser and the network's schedules for the whole run. A share of
// its budget goes to the small jobs that read the samples.

#include "train/training.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "stream/network_array.hpp"
#include "train/course.hpp"
#include "train/optimizer.hpp"
#include "train/run_folder.hpp"

namespace tilewise {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kCheckpointEvery{60};
constexpr Index kBytesPerExample = 512;  // A table's row, or a file's name.
constexpr const char* kAugmentation = "the augmentation";
constexpr Index kDrawsCompared = 32;

std::map<std::string, std::string> lasting_settings(const Course& course) {
  std::map<std::string, std::string> settings = course.config.lasting;
  settings["the count of examples"] = std::to_string(course.training->examples().count);
  settings["the list of classes"] = join(course.config.data.classes, ", ");
  const Pipeline& augment = course.config.data.augment;
  std::vector<Draw> draws = augment.extremes();
  for (Index i = 0; i < kDrawsCompared; ++i) draws.push_back(augment.draw(0, 0, i));
  Dice digest(0);
  for (const Draw& draw : draws) digest = digest[draw.to_text()];
  settings[kAugmentation] = std::to_string(digest.bits());
  return settings;
}

std::optional<Checkpoint> checkpoint_to_resume(const Course& course) {
  const std::filesystem::path path = RunFolder::checkpoint_in(course.config.output);
  if (!std::filesystem::exists(path)) return std::nullopt;
  Checkpoint checkpoint(path);
  const std::map<std::string, std::string>& before = checkpoint.state().settings;
  std::vector<std::pair<std::string, std::string>> changes;
  std::ranges::set_symmetric_difference(lasting_settings(course), before,
                                        std::back_inserter(changes));
  if (changes.empty()) return checkpoint;
  const std::string& key = changes.front().first;
  const std::string change =
      key == kAugmentation
          ? "has changed since"
          : text("was {} when", before.contains(key) ? before.at(key) : "left out");
  fail(Fault::usage, "{}: this {} the run began; put it back, or start again with --overwrite",
       course.config.where(key), change);
}

class Trainer {
 public:
  // Claims its memory.
  Trainer(Job& job, Course& course, const TrainingOptions& options,
          const std::optional<Checkpoint>& checkpoint, bool has_stated_memory)
      : job_(job),
        course_(course),
        config_(course.config),
        options_(options),
        checkpoint_(checkpoint),
        runner_(job, schedules_, course.training->effort_per_pixel(), config_.precision),
        state_(checkpoint ? checkpoint->state() : TrainingState{lasting_settings(course)}),
        keeps_plan_(state_.threads == job.threads() && state_.device == job.resources().device &&
                    (!has_stated_memory || state_.memory == job.resources().memory)) {
    if (keeps_plan_) runner_.basis() = state_.basis;
    for (const std::string& warning : course.warnings) job.warn(warning);
    Index least = 0;
    Index wanted = 0;
    for (const Feeder* feeder : course.feeders()) {
      least = std::max(least, feeder->least_bytes(job.threads()));
      wanted = std::max(wanted, feeder->wanted_bytes(job.threads()));
      job.budget().reserve(feeder->examples().count *
                               (feeder->examples().alike ? 0 : kBytesPerExample) +
                           std::ssize(feeder->examples().values) * Index{sizeof(float)});
    }
    feeds_ = &job.budget().claim(least, wanted);
    job.budget().claim(Optimizer::bytes_for(config_.optimizer, *course.trainee));
    network_ = runner_.claim(
        course.learner->reserve(job, runner_, *course.training, course.validation.get()));
  }

  std::vector<EpochRecord> run() {
    for (Feeder* feeder : course_.feeders()) {
      feeder->set_mask_unit(
          check_masks(feeder->examples(), course_.criterion,
                      [&](const JobPlanner& plan) { run_job(feed_resources(), plan); }));
    }
    optimizer_.emplace(job_, config_.optimizer, *course_.trainee,
                       config_.epochs * course_.steps_per_epoch());
    tensors_ = course_.trainee->parameters();
    tensors_.merge(optimizer_->state());
    begin();
    try {
      while (std::ssize(state_.epochs) < config_.epochs) run_epoch();
      if (!course_.validation) try_weights();
    } catch (const Error& error) {
      if (error.kind() != Fault::cancelled) throw;
      fail(Fault::cancelled, "interrupted; pass --resume to go on after step {}", saved_step_);
    }
    save();
    folder_->export_model(*course_.trainee, config_.data);
    folder_->drop_earlier_run();
    return state_.epochs;
  }

 private:
  Resources feed_resources() const {
    Resources own = job_.resources();
    own.memory = feeds_->granted;
    own.whole_process = false;
    own.on_progress = {};
    own.on_warning = [this](std::string_view message) { job_.warn(std::string(message)); };
    return own;
  }

  void begin() {
    if (checkpoint_) checkpoint_->read(tensors_);
    folder_.emplace(config_.output);
    const Grant grant = network_->granted();
    const Grant& before = state_.basis.grant;
    if (!keeps_plan_ || before.bytes > grant.bytes || before.host_bytes > grant.host_bytes) {
      if (checkpoint_)
        job_.warn("the resources have changed, so sums will round otherwise than before");
      state_.memory = job_.resources().memory;
      state_.threads = job_.threads();
      state_.basis = runner_.basis();
      state_.basis.grant = grant;
      state_.device = job_.resources().device;
    }
    runner_.basis() = state_.basis;
    began_ = Clock::now() - std::chrono::duration_cast<Clock::duration>(
                                std::chrono::duration<double>(state_.seconds));
    saved_step_ = state_.step;
    if (options_.overwrite) folder_->set_earlier_run_aside();
    if (!checkpoint_) save();
    folder_->rewind(state_);
  }

  double seconds() const { return std::chrono::duration<double>(Clock::now() - began_).count(); }

  void save() {
    if (!has_finite_weights()) stop("the weights are");
    state_.seconds = seconds();
    folder_->save(state_, tensors_, course_.trainee->model());
    saved_step_ = state_.step;
    saved_at_ = Clock::now();
  }

  [[noreturn]] void stop(std::string_view what) const {
    fail(Fault::input,
         "step {}: {} not finite; lower the learning rate or check the data, and pass --resume: {} "
         "holds the last good state",
         state_.step + 1, what, RunFolder::checkpoint_in(config_.output).string());
  }

  void run_epoch() {
    const Index epoch = std::ssize(state_.epochs);
    const Index count = course_.training->examples().count;
    const Index first =
        (state_.step - epoch * course_.steps_per_epoch()) * config_.samples_per_step();
    if (first < count) {
      Feeder::Cursor cursor(*course_.training, epoch, first, feed_resources());
      while (cursor.place() < count) run_step(cursor, epoch);
    }
    if (state_.loss_weight == 0) {
      fail(Fault::input,
           "{}: every target is ignored or NaN, so there is nothing to learn; check them",
           config_.where("data.train"));
    }
    const Metrics validation = validate();
    const double loss = state_.loss_sum / state_.loss_weight;
    state_.epochs.push_back({state_.step, loss, seconds(), validation});
    state_.loss_sum = state_.loss_weight = 0;
    folder_->log(state_.epochs);
    if (options_.on_epoch) options_.on_epoch(state_.epochs, config_.epochs);
  }

  void report(std::string_view stage, const Feeder::Cursor& cursor, const Feeder& feeder) {
    job_.report_progress(
        text("{} {} of {}", stage, state_.epochs.size() + 1, config_.epochs),
        static_cast<double>(cursor.place()) / static_cast<double>(feeder.examples().count));
  }

  void run_step(Feeder::Cursor& cursor, Index epoch) {
    const Examples& examples = course_.training->examples();
    const Index end = std::min(cursor.place() + config_.samples_per_step(), examples.count);
    const auto gradient_of = [&](const std::string& name) { return optimizer_->gradient_of(name); };
    Tallies tallies;
    std::vector<BatchMoments> moments;
    while (cursor.place() < end) {
      report("epoch", cursor, *course_.training);
      const Dice dice = Dice(config_.seed)["dropout"][epoch][cursor.place()];
      const Feed feed = cursor.next();
      course_.learner->learn(runner_, feed, cursor.resources(), dice.bits(), gradient_of, tallies,
                             moments);
      if (!std::isfinite(tallies.loss()))
        stop(text("the loss of {}{} is", feed.examples.size() > 1 ? "the batch with " : "",
                  examples.place(feed.examples.front())));
    }
    const double weight = tallies[Tally::loss_weight];
    const double scale = weight > 0 ? 1 / weight : 0;
    const double norm = optimizer_->norm(scale);
    if (!std::isfinite(norm)) stop("the gradient is");
    // Only now are these weights known to be good.
    if (config_.checkpoint_every
            ? state_.step % *config_.checkpoint_every == 0 && state_.step != saved_step_
            : Clock::now() - saved_at_ >= kCheckpointEvery)
      save();
    optimizer_->step(state_.step, scale, norm);
    for (const BatchMoments& found : moments) follow(found);
    state_.loss_sum += tallies[Tally::loss_sum];
    state_.loss_weight += weight;
    folder_->log({state_.step + 1, epoch + 1, optimizer_->learning_rate(state_.step),
                  tallies.loss(), norm, seconds()});
    ++state_.step;
  }

  void follow(const BatchMoments& found) const {
    const auto move = [&](const std::string& name, const std::vector<float>& values) {
      const auto running = tensors_.find(name);
      for (size_t c = 0; running != tensors_.end() && c < values.size(); ++c)
        running->second[c] =
            std::lerp(values[c], running->second[c], static_cast<float>(found.running.momentum));
    };
    move(found.running.mean, found.mean);
    move(found.running.variance, found.variance);
  }

  Metrics validate() {
    if (!course_.validation) return {};
    Tallies tallies;
    Feeder::Cursor cursor(*course_.validation, 0, 0, feed_resources());
    while (cursor.place() < course_.validation->examples().count) {
      report("validation", cursor, *course_.validation);
      const Feed feed = cursor.next();
      course_.learner->evaluate(runner_, feed, cursor.resources(), tallies);
      if (!std::isfinite(tallies.loss()))
        stop(text("the validation loss at {} is",
                  course_.validation->examples().place(feed.examples.front())));
    }
    return tallies.metrics(course_.criterion);
  }

  // No step has run on those that the last one made.
  void try_weights() {
    Tallies tallies;
    Feeder::Cursor cursor(*course_.training, 0, 0, feed_resources());
    course_.learner->evaluate(runner_, cursor.next(), cursor.resources(), tallies);
    if (!std::isfinite(tallies.loss())) stop("the loss is");
  }

  bool has_finite_weights() const {
    return std::ranges::all_of(course_.trainee->tracing().parameters, [&](const std::string& name) {
      return std::ranges::all_of(tensors_.at(name),
                                 [](float value) { return std::isfinite(value); });
    });
  }

  Job& job_;
  Course& course_;
  const TrainingConfig& config_;
  const TrainingOptions& options_;
  const std::optional<Checkpoint>& checkpoint_;
  Schedules schedules_;
  GraphRunner runner_;
  TrainingState state_;
  bool keeps_plan_;
  const Claim* feeds_;
  std::optional<NetworkClaim> network_;

  std::optional<Optimizer> optimizer_;
  NamedValues tensors_;
  std::optional<RunFolder> folder_;
  Clock::time_point began_;
  Clock::time_point saved_at_ = Clock::now();
  Index saved_step_ = 0;
};

}  // namespace

TrainingResult train(TrainingConfig config, std::optional<ModelFile> file,
                     const TrainingOptions& options, const Resources& resources) {
  RunFolder::check(config, options.resume, options.overwrite);
  Course course(std::move(config), std::move(file),
                {.threads = 1, .cancelled = resources.cancelled});
  TrainingResult result = {.model = RunFolder::model_in(course.config.output)};
  for (const std::string& name : course.trainee->tracing().parameters)
    result.parameters += std::ssize(course.trainee->parameters().at(name));
  const std::optional<Checkpoint> checkpoint =
      options.resume ? checkpoint_to_resume(course) : std::nullopt;
  result.report = run_job(resources, [&](Job& job) {
    const auto trainer =
        std::make_shared<Trainer>(job, course, options, checkpoint, resources.memory != 0);
    return [&, trainer] { result.epochs = trainer->run(); };
  });
  return result;
}

}  // namespace tilewise
