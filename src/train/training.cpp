// One job holds the model, the optimiser and the network's schedules for the whole run. A share of
// its budget goes to the small jobs that read the samples.

#include "train/training.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/stopwatch.hpp"
#include "train/data_files.hpp"
#include "train/ranks/pooled_cache.hpp"
#include "train/ranks/step_forecast.hpp"
#include "train/ranks/stepper.hpp"
#include "train/run_folder.hpp"

namespace tilewise {
namespace {

constexpr double kSecondsBetweenCheckpoints = 60;
constexpr const char* kAugmentation = "the augmentation";
constexpr const char* kClassList = "the list of classes";
constexpr const char* kFloatMasks = "the meaning of the float masks";
constexpr Index kDrawsCompared = 32;

std::map<std::string, std::string> lasting_settings(const Course& course) {
  std::map<std::string, std::string> settings = course.config.lasting;
  settings["the count of examples"] = std::to_string(course.training->examples().count);
  settings[kClassList] = join(course.config.data.classes, ", ");
  if (course.has_float_classes) settings[kFloatMasks] = "classes";
  const Pipeline& augment = course.config.data.augment;
  std::vector<Draw> draws = augment.extremes();
  for (Index i = 0; i < kDrawsCompared; ++i) draws.push_back(augment.draw(0, 0, i));
  Dice digest(0);
  for (const Draw& draw : draws) digest = digest[draw.to_text()];
  settings[kAugmentation] = std::to_string(digest.bits());
  return settings;
}

std::optional<Checkpoint> checkpoint_to_resume(const TrainingConfig& config) {
  const std::filesystem::path path = RunFolder::checkpoint_in(config.output);
  return std::filesystem::exists(path) ? std::optional(Checkpoint(path)) : std::nullopt;
}

// A run that began as a regression goes on as one.
Course::FloatMasks float_masks_for(const std::optional<Checkpoint>& checkpoint) {
  return checkpoint && !checkpoint->state().settings.contains(kFloatMasks)
             ? Course::FloatMasks::values
             : Course::FloatMasks::classes;
}

void check_unchanged(const Course& course, const Checkpoint& checkpoint) {
  const std::map<std::string, std::string>& before = checkpoint.state().settings;
  std::map<std::string, std::string> now = lasting_settings(course);
  // Outputs that had no names may gain them.
  if (before.contains(kClassList) && before.at(kClassList).empty()) now[kClassList].clear();
  std::vector<std::pair<std::string, std::string>> changes;
  std::ranges::set_symmetric_difference(now, before, std::back_inserter(changes));
  if (changes.empty()) return;
  const std::string& key = changes.front().first;
  const std::string change =
      key == kAugmentation
          ? "has changed since"
          : text("was {} when", before.contains(key) ? before.at(key) : "left out");
  fail(Fault::usage, "{}: this {} the run began; put it back, or start again with --overwrite",
       course.config.where(key), change);
}

RankGrid choose_grid(const Course& course, const TrainingOptions& options,
                     const std::optional<Checkpoint>& checkpoint, Resources resources) {
  const int ranks = options.group->size();
  check_grid(course, options.grid, ranks);
  if (options.grid) return *options.grid;
  for (const RankGrid& grid : grids_for(course, ranks)) {
    if (checkpoint && checkpoint->state().grid == grid.to_text()) return grid;
  }
  const std::vector<RankGrid> grids = likely_grids(course, ranks);
  RankGrid best = grids.front();
  resources.on_warning = {};
  if (grids.size() > 1 && options.group->is_root())
    best = forecast_grids(course, grids, Cluster::stored(), resources).front().grid;
  return from_root(*options.group, best);
}

// What a run is given, beside its job.
struct Syllabus {
  const Course& course;
  const TrainingOptions& options;
  const std::optional<Checkpoint>& checkpoint;
  const DataFiles& data;  // Only the root has those of the examples.
  RankGrid grid;
  PooledCache* cache;
  bool has_stated_memory;
};

class Trainer {
 public:
  // Claims its memory.
  Trainer(Job& job, const Syllabus& given)
      : job_(job),
        given_(given),
        course_(given.course),
        config_(course_.config),
        all_(*given.options.group),
        state_(given.checkpoint ? given.checkpoint->state()
                                : TrainingState{lasting_settings(course_)}),
        keeps_plan_(state_.threads == job.threads() && state_.device == job.resources().device &&
                    state_.grid == given.grid.to_text() &&
                    (!given.has_stated_memory || state_.memory == job.resources().memory)),
        provisions_(job, course_, given.grid, all_.rank(), keeps_plan_ ? &state_.basis : nullptr) {
    state_.digests = given.data.digests();
    for (const std::string& warning : course_.warnings) job.warn(warning);
  }

  void run(TrainingResult& result) {
    const JobRunner run_small = [&](const JobPlanner& plan) {
      run_job(provisions_.feed_resources(), plan);
    };
    for (Feeder* feeder : course_.feeders()) {
      const double unit =
          all_.is_root() ? check_masks(feeder->examples(), course_.criterion, run_small) : 0;
      feeder->set_mask_unit(from_root(all_, unit));
    }
    const std::unique_ptr<Group> caching = all_.split(0);
    std::optional<PooledCache::Service> service;
    if (given_.cache != nullptr)
      service.emplace(*given_.cache, *caching, provisions_.cache_bytes(), run_small);
    agree_on_plan();
    Stepper stepper(job_, course_, provisions_, all_);
    Worker worker(job_, course_, provisions_, all_, given_.grid);
    tensors_ = course_.trainee->parameters();
    tensors_.merge(stepper.state());
    begin();
    if (folder_ && given_.options.on_classes && !result.classes.empty())
      given_.options.on_classes(result.classes);
    run_epochs(worker, stepper);
    if (folder_) {
      save_with_model();
      folder_->drop_earlier_run();
    }
    result.epochs = state_.epochs;
    result.asynchrony = state_.asynchrony;
    result.exchanged_halos = worker.exchanges_halos();
    result.activation_bytes = worker.activation_bytes();
    result.gradient_bytes_sent = stepper.bytes_sent();
  }

 private:
  // All ranks plan from the root's basis, within the least that any was granted.
  void agree_on_plan() {
    Grant grant;
    for (const auto& [theirs, step] :
         from_all(all_, std::pair(provisions_.granted(), state_.step))) {
      grant = {std::min(grant.bytes, theirs.bytes), std::min(grant.host_bytes, theirs.host_bytes)};
      if (step != state_.step)
        fail(Fault::input,
             "{}: the ranks see different checkpoints; put it on a disk that all share",
             config_.output.string());
    }
    PlanBasis& basis = state_.basis;
    if (all_.is_root() && (!keeps_plan_ || basis.grant.bytes > grant.bytes ||
                           basis.grant.host_bytes > grant.host_bytes)) {
      if (given_.checkpoint)
        job_.warn("the resources have changed, so sums will round otherwise than before");
      state_.memory = job_.resources().memory;
      state_.threads = job_.threads();
      state_.device = job_.resources().device;
      state_.grid = given_.grid.to_text();
      basis = provisions_.runner().basis();
      basis.grant = grant;
    }
    std::tie(basis.grant, basis.scratch_bytes, basis.rates, basis.factors) =
        from_root(all_, std::tuple(basis.grant, basis.scratch_bytes, basis.rates, basis.factors));
    PlanBasis& own = provisions_.runner().basis() = basis;
    own.scratch_bytes /= job_.resources().processes;
    own.grant = {std::max(own.grant.bytes, provisions_.least().bytes),
                 std::max(own.grant.host_bytes, provisions_.least().host_bytes)};
  }

  void begin() {
    if (given_.checkpoint) given_.checkpoint->read(tensors_);
    earlier_seconds_ = state_.seconds;
    saved_step_ = state_.step;
    all_.meet();  // No rank is still reading the checkpoint.
    watch_ = {};
    if (!all_.is_root()) return;
    folder_.emplace(config_.output);
    if (given_.options.overwrite) folder_->set_earlier_run_aside();
    if (!given_.checkpoint) save();
    folder_->rewind(state_);
  }

  double seconds() const { return earlier_seconds_ + watch_.seconds(); }

  void save() {
    if (!has_finite_weights()) stop("the weights are");
    state_.seconds = seconds();
    folder_->save(state_, tensors_, course_.trainee->model());
    saved_step_ = state_.step;
    since_saved_ = {};
  }

  void save_with_model() {
    job_.budget().recycle(false);  // Makes room for the export.
    given_.data.check_unchanged();
    save();
    folder_->export_model(*course_.trainee, config_.data);
  }

  // It looks at every file, so frequent checkpoints share one look. `--resume` looks again.
  void check_data_if_due() {
    constexpr double kRunPerCheck = 50;
    if (seconds() < next_data_check_) return;
    const Stopwatch watch;
    given_.data.check_unchanged();
    next_data_check_ = seconds() + kRunPerCheck * watch.seconds();
  }

  // The root is also cancelled when another rank has failed, which any call of the group then
  // tells.
  void rethrow_failure_of_peers() {
    try {
      all_.poll(Tag::echo);
    } catch (const Error& error) {
      if (error.kind() != Fault::cancelled) throw;
    }
  }

  void save_if_due() {
    const Index every = config_.checkpoint_every.value_or(0);
    const bool is_due = every > 0 ? state_.step / every > saved_step_ / every
                                  : since_saved_.seconds() >= kSecondsBetweenCheckpoints;
    if (!folder_ || !is_due) return;
    check_data_if_due();
    save();
  }

  [[noreturn]] void stop(std::string_view what) const {
    fail(Fault::input,
         "step {}: {} not finite; lower the learning rate or check the data, and pass --resume: {} "
         "holds the last good state",
         state_.step + 1, what, RunFolder::checkpoint_in(config_.output).string());
  }

  void run_epochs(Worker& worker, Stepper& stepper) try {
    while (std::ssize(state_.epochs) < config_.epochs) run_epoch(worker, stepper);
    // No step has run on the weights that the last one made.
    if (!course_.validation)
      worker.evaluate(*course_.training, course_.training->together(), "checking");
    all_.meet();  // No rank still needs this one's cache.
  } catch (const NotFinite& error) {
    stop(error.what());
  } catch (const Error& error) {
    if (error.kind() != Fault::cancelled || !folder_) throw;
    rethrow_failure_of_peers();
    if (state_.updates == 0)
      fail(Fault::cancelled, "interrupted; pass --resume to go on after step 0");
    save_with_model();
    fail(Fault::cancelled,
         "interrupted; {} holds the model so far; pass --resume to go on after step {}",
         RunFolder::model_in(config_.output).string(), saved_step_);
  }

  // The steps that are dealt to the lanes at once.
  Index longest_stretch() const {
    constexpr Index kMostSamples = 1 << 16;
    constexpr Index kFirstBalanced = 2;
    constexpr Index kBetweenMeetings = 64;
    const Index most = std::max<Index>(kMostSamples / config_.samples_per_step(), 1);
    if (config_.cluster.balance)
      return std::min(std::clamp(state_.step, kFirstBalanced, kBetweenMeetings), most);
    return config_.cluster.asynchronous ? std::min(kBetweenMeetings, most) : most;
  }

  void run_epoch(Worker& worker, Stepper& stepper) {
    const Index epoch = std::ssize(state_.epochs);
    const Index first = epoch * course_.steps_per_epoch();
    while (const Index left = first + course_.steps_per_epoch() - state_.step) {
      const Index end = state_.step + std::min(left, longest_stretch());
      worker.begin(epoch, {state_.step - first, end - first});
      while (state_.step < end)
        note(stepper.take(worker, end - state_.step, state_, [&] { save_if_due(); }));
      if (config_.cluster.balance) worker.rebalance();
    }
    if (state_.loss_weight == 0) {
      fail(Fault::input,
           "{}: every target is ignored or NaN, so there is nothing to learn; check them",
           config_.where("data.train"));
    }
    Metrics validation;
    if (const Feeder* feeder = course_.validation.get()) {
      const std::string stage = text("validation {} of {}", epoch + 1, config_.epochs);
      validation =
          worker.evaluate(*feeder, feeder->examples().count, stage).metrics(course_.criterion);
    }
    state_.epochs.push_back(
        {state_.step, state_.loss_sum / state_.loss_weight, seconds(), validation});
    state_.loss_sum = state_.loss_weight = 0;
    if (!folder_) return;
    folder_->log(state_.epochs);
    folder_->log(state_.asynchrony);
    if (given_.options.on_epoch) given_.options.on_epoch(state_.epochs, config_.epochs);
  }

  void note(const Stepper::Stride& stride) {
    state_.step += stride.steps;
    state_.loss_sum += stride.tallies[Tally::loss_sum];
    state_.loss_weight += stride.tallies[Tally::loss_weight];
    if (!folder_) return;
    folder_->log({state_.step, std::ssize(state_.epochs) + 1, stride.learning_rate,
                  stride.tallies.loss(), stride.gradient_norm, seconds()});
  }

  bool has_finite_weights() const {
    return std::ranges::all_of(course_.trainee->tracing().parameters, [&](const std::string& name) {
      return std::ranges::all_of(tensors_.at(name),
                                 [](float value) { return std::isfinite(value); });
    });
  }

  Job& job_;
  const Syllabus& given_;
  const Course& course_;
  const TrainingConfig& config_;
  Group& all_;
  TrainingState state_;
  bool keeps_plan_;
  Provisions provisions_;

  NamedValues tensors_;
  std::optional<RunFolder> folder_;  // On the root.
  double earlier_seconds_ = 0;
  Stopwatch watch_;
  Stopwatch since_saved_;
  Index saved_step_ = 0;
  double next_data_check_ = 0;
};

}  // namespace

TrainingResult train(TrainingConfig config, std::optional<ModelFile> file,
                     const TrainingOptions& options, const Resources& resources) {
  if (options.group->is_root()) RunFolder::check(config, options.resume, options.overwrite);
  const std::optional<Checkpoint> checkpoint =
      options.resume ? checkpoint_to_resume(config) : std::nullopt;
  DataFiles data(config);
  Course course(std::move(config), std::move(file),
                {.threads = 1, .cancelled = resources.cancelled}, float_masks_for(checkpoint));
  if (checkpoint) check_unchanged(course, *checkpoint);
  if (options.group->is_root()) data.add_examples(course, resources);
  if (checkpoint) data.check_resumes(course.config, checkpoint->state().digests);
  TrainingResult result = {.model = RunFolder::model_in(course.config.output),
                           .parameters = ParameterList(*course.trainee).size(),
                           .grid = choose_grid(course, options, checkpoint, resources),
                           .classes = course.classes()};
  divide_course(course, result.grid);
  std::optional<PooledCache> cache;
  if (const auto kind = cache_for(course.config.cluster, result.grid);
      kind != ClusterConfig::Cache::none)
    cache.emplace(course.splits(), result.grid, kind == ClusterConfig::Cache::zstd);
  const Syllabus syllabus = {course,
                             options,
                             checkpoint,
                             data,
                             result.grid,
                             cache ? &*cache : nullptr,
                             resources.memory != 0};
  result.report = run_job(resources, [&](Job& job) {
    return [&, trainer = std::make_shared<Trainer>(job, syllabus)] { trainer->run(result); };
  });
  if (cache)
    std::tie(result.cache_bytes, result.bytes_past_cache) =
        std::pair(cache->held_bytes(), cache->bytes_from_files());
  return result;
}

}  // namespace tilewise
