
#include "api/fingerprint.hpp"
#include "api/state.hpp"
#include "array/memory_array.hpp"
#include "backend/device.hpp"
#include "backend/device_array.hpp"
#include "base/error.hpp"
#include "io/read/input_watch.hpp"
#include "io/report/reports.hpp"
#include "pipeline/transfer.hpp"
#include "transform/colour/colour.hpp"
#include "transform/geometry/geometry.hpp"
#include "transform/steps/steps.hpp"

namespace tilewise {
namespace {

// Computes labels inside the network's pass, so that its scores are never stored.
ArrayPtr labels_of(const Image::State& image, const Step& step, const ArrayInfo& described) {
  const ArrayPtr labels = image.labels(
      step.name == "argmax" ? std::nullopt
                            : std::optional(step.arguments.at("level").numbers.front()));
  ArrayInfo info = labels->info();
  info.sources = described.sources;
  info.bands = described.bands;
  info.class_names = described.class_names;
  return with_info(labels, std::move(info));
}

Image applied_to(const Image::State& image, const Step& step) {
  const LazyImage result = apply_step(step, image.lazy, image.lazy);
  const bool has_own_level = step.name == "threshold" && step.arguments.at("level").word.empty();
  if (image.labels && (step.name == "argmax" || has_own_level))
    return image.with_values(LazyImage(labels_of(image, step, result.info())), to_text(step));
  return find_step(step.name).effect == StepKind::Effect::geometric
             ? image.then(result, to_text(step))
             : image.with_values(result, to_text(step));
}

std::vector<Index> with_time(std::vector<Index> shape, const TimeAxis& time) {
  if (time.count > 1) shape.insert(shape.begin(), time.count);
  return shape;
}

// Scales progress so that one bar covers all time points.
Resources for_time_point(Resources resources, Index time, Index count) {
  if (count == 1 || !resources.on_progress) return resources;
  resources.on_progress = [=, report = resources.on_progress](std::string_view stage,
                                                              double fraction) {
    report("writing", (static_cast<double>(time) + (stage == "writing" ? fraction : 0)) /
                          static_cast<double>(count));
  };
  return resources;
}

// Drops repeated warnings, as the job of each time point gives the same ones.
Resources warning_once(Resources resources, const Report& so_far) {
  if (!resources.on_warning) return resources;
  resources.on_warning = [&so_far, warn = resources.on_warning](std::string_view message) {
    if (std::ranges::count(so_far.warnings, message) == 0) warn(message);
  };
  return resources;
}

void add_report(Report& total, const Report& part) {
  for (const auto sum : {&Report::tiles_decoded, &Report::tiles_encoded, &Report::tiles_resumed,
                         &Report::strips, &Report::objects})
    total.*sum += part.*sum;
  for (const auto most :
       {&Report::memory, &Report::scratch_bytes, &Report::device_memory, &Report::device_peak})
    total.*most = std::max(total.*most, part.*most);
  total.threads = std::max(total.threads, part.threads);
  constexpr size_t kMostWarnings = 128;
  for (const std::string& warning : part.warnings) {
    if (total.warnings.size() < kMostWarnings && std::ranges::count(total.warnings, warning) == 0)
      total.warnings.push_back(warning);
  }
}

}  // namespace

Image Image::State::then(LazyImage result, std::string line) const {
  const auto next =
      std::make_shared<State>(std::move(result), fingerprint, warnings, applied, padded);
  if (!fingerprint.empty()) next->fingerprint.push_back(std::move(line));
  next->input = input;
  return Image(next);
}

Image Image::State::with_values(LazyImage result, std::string line) const {
  State next = then(std::move(result), std::move(line)).state();
  next.input = input.value_or(lazy);
  return image_of(std::move(next));
}

JobPlanner Image::State::planner(JobPlanner plan) const {
  return [this, plan = std::move(plan)](Job& job) {
    open_device(job);  // A device that is missing is an error even where none is needed.
    for (const Message& warning : warnings) job.warn(warning);
    return plan(job);
  };
}

Report Image::State::run(const Resources& resources, const TimePlanner& plan,
                         ProcessGroup& group) const {
  std::optional<TraceFile> trace;
  if (!resources.trace.empty() && group.is_root())
    trace.emplace(resources.trace, array()->info().sources);
  const Index count = lazy.info().time.count;
  InputWatch inputs(count > 1);
  const InputWatch::Scope scope(inputs);
  inputs.add_sources(array()->info().sources);
  BufferCache weights;
  Report report;
  for (Index time = 0; time < count; ++time) {
    const LazyImage point = time == 0 ? lazy : time_point(time).state().lazy;
    const JobPlanner whole = planner([&](Job& job) {
      job.set_group(group);
      if (count > 1) job.budget().use_cache(weights);
      return plan(job, point, time);
    });
    add_report(report,
               run_job(warning_once(for_time_point(resources, time, count), report), [&](Job& job) {
                 if (trace) job.set_tracer(&*trace);
                 if (trace) job.budget().reserve(TraceFile::kHeldBytes);
                 return whole(job);
               }));
  }
  inputs.check();
  group.barrier();  // Every rank has now checked its inputs.
  if (trace) trace->commit();
  return report;
}

std::vector<Index> Image::shape() const {
  return with_time(without_mask(state_->array())->info().shape(), state_->lazy.info().time);
}

std::string Image::axes() const {
  return (state_->time_point ? "t" : "") + without_mask(state_->array())->info().axes();
}

DType Image::dtype() const { return state_->array()->info().dtype; }

std::vector<std::string> Image::channel_names() const {
  return without_mask(state_->array())->info().channel_names();
}

Storage Image::storage() const { return state_->storage; }

std::vector<double> Image::mpp() const {
  const ArrayInfo& info = state_->array()->info();
  const Triple spacing = info.spacing();
  if (spacing == Triple{}) return {};
  return {spacing.rbegin(), spacing.rbegin() + info.rank};
}

std::vector<Image::Level> Image::levels() const {
  std::vector<Level> levels;
  for (const auto& level : state_->lazy.levels())
    levels.push_back(
        {with_time(without_mask(level.array)->info().shape(), state_->lazy.info().time),
         level.downsample[kX]});
  return levels;
}

Image Image::transform(const Geometry& geometry) const {
  return derived(
      *this,
      [geometry](const LazyImage& lazy_image) { return apply_geometry(lazy_image, geometry); },
      fingerprint_line(geometry));
}

Image Image::apply(const Step& step) const {
  return for_each_time({*this}, [step](std::span<const Image> given) {
    return applied_to(given.front().state(), step);
  });
}

Report Image::read(const Pixels& out, const Resources& resources) const {
  return state_->read(out, resources, ProcessGroup::self());
}

Report Image::State::read(const Pixels& out, const Resources& resources,
                          ProcessGroup& group) const {
  const Image whole = image_of(*this);
  if (out.shape != whole.shape() || out.dtype != whole.dtype()) {
    throw UsageError("out: it is {} {}", join(out.shape, " x "), name_of(out.dtype))
        .with_hint("give one that is {} {}", join(whole.shape(), " x "), name_of(whole.dtype()));
  }
  const TimePlanner plan = [&](Job& job, const LazyImage& point, Index time) -> JobBody {
    const ArrayPtr pixels = without_mask(point.array());
    const StridedPixels view = strided(out, pixels->info(), whole.axes(), time, "out");
    return keeping_alive(
        pixels, plan_transfer(job, *pixels, device_sink(job, pixels->info(), {view, out.device}),
                              "writing"));
  };
  return run(resources, plan, group);
}

}  // namespace tilewise
