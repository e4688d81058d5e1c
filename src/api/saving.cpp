#include "api/saving.hpp"

#include "base/error.hpp"
#include "io/location.hpp"
#include "io/open.hpp"
#include "io/outlines/outlines.hpp"
#include "io/report/reports.hpp"
#include "pipeline/spill.hpp"
#include "pipeline/transfer.hpp"
#include "transform/colour/colour.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

void check_extra(std::string_view name, const fs::path& extra, bool well_named,
                 std::string_view extension, const fs::path& output, const ArrayInfo& info) {
  if (!well_named) throw UsageError(option(name, extra.string()), "end the name in {}", extension);
  if (info.rank == 0)
    throw UsageError(option(name, extra.string()), "the result is not a picture")
        .with_hint("leave it out");
  if (overlap(extra, output_path(output)))
    throw UsageError(option(name, extra.string()), "this is the output's name, or lies in it")
        .with_hint("choose another");
}

void check_extras(const fs::path& output, const SaveOptions& options, const ArrayInfo& info) {
  if (const fs::path& path = options.preview; !path.empty())
    check_extra("preview", path, has_extension(path, ".png"), ".png", output, info);
  if (const fs::path& path = options.table; !path.empty())
    check_extra("table", path, has_extension(path, ".csv"), ".csv", output, info);
  const fs::path& path = options.outlines;
  if (!path.empty()) {
    check_extra("outlines", path, has_extension(path, ".geojson") || has_extension(path, ".json"),
                ".geojson", output, info);
  }
  if (!info.labels && (!path.empty() || (!options.classes.empty() && info.rank > 0))) {
    throw UsageError(option(path.empty() ? "classes" : "outlines"),
                     "the result does not hold labels")
        .with_hint("add {}, {} or {}", option("argmax"), option("threshold"), option("labels"));
  }
}

ArrayInfo with_classes(ArrayInfo info, std::vector<std::string> names) {
  if (names.empty()) return info;
  const int channels = info.visible_channels();
  if (channels > 1 && std::ssize(names) != channels) {
    throw UsageError(option("classes", join(names)), "each of the {} channels is a class", channels)
        .with_hint("name them all");
  }
  if (names.size() == 1 && info.labels) names.insert(names.begin(), "background");
  clean_names(names);
  if (channels > 1 || !info.labels) {
    info.name_channels(names);
  } else {
    info.class_names = std::move(names);
  }
  return info;
}

// Returns one time point in the form that the output's format takes.
ArrayPtr pixels_for(const fs::path& path, const LazyImage& point) {
  const LazyImage* stored = point.stored();
  const bool stays_scaled = stored != nullptr && !stored->info().labels &&
                            output_requirements(path, point.info()).applies_scale;
  const ArrayPtr& array = stays_scaled ? stored->array() : point.array();
  const OutputRequirements needs = output_requirements(path, array->info());
  return converted(needs.drops_mask ? without_mask(array) : array, needs.dtype);
}

// A CSV of labels is their table, and no pixels are written.
bool names_table(const Image::State& image, const fs::path& path) {
  const ArrayInfo& info = image.lazy.info();
  const bool may_be_labels = info.labels || (info.colour_channels() == 1 && !is_float(info.dtype));
  return may_be_labels && info.rank > 0 && has_extension(path, ".csv");
}

bool is_instance_image(const Image::State& image) {
  return image.objects && image.objects->rules.joining != objects::ObjectMap::Joining::by_kept_key;
}

// Plans a rank's part of what `PendingOutput::plan` does on the root.
JobBody plan_helping(Job& job, const Image::State& point, const fs::path& path,
                     const SaveOptions& options, const Sink::Layout& layout) {
  std::vector<JobBody> stages;
  if (!point.objects) {
    const ArrayPtr pixels = pixels_for(path, point.lazy);
    stages.push_back(keeping_alive(pixels, plan_gather(job, *pixels, layout, nullptr, "writing")));
  }
  if (point.objects || !options.table.empty() || names_table(point, path)) {
    const objects::SharedSpec spec = objects_in(point);
    stages.push_back(keeping_alive(spec->fields, objects::ObjectFinder::plan_helping(job, *spec)));
  }
  return in_sequence(std::move(stages));
}

}  // namespace

PendingOutput::PendingOutput(const Image& image, const fs::path& path, const SaveOptions& options)
    : image_(image), path_(path), info_(pixels_for(path, image.state().lazy)->info()) {
  const Image::State& state = image.state();
  check_extras(path, options, info_);
  const ArrayInfo named = with_classes(info_, options.classes);
  if (!is_instance_image(state)) info_ = named;
  if (!names_table(state, path)) {
    output_ = open_output({path, info_, options, state.fingerprint});
  } else if (!options.table.empty()) {
    throw UsageError(option("table"), "the output is the table already").with_hint("leave it out");
  }
  const auto open = [&](std::optional<OutputFile>& file, const fs::path& name) {
    return name.empty() ? nullptr : &file.emplace(name, options.overwrite, info_.sources).file();
  };
  open(preview_, options.preview);
  const File* const outlines = open(outlines_, options.outlines);
  measurements_ = {.table = open(table_, output_ ? options.table : path),
                   .outlines = state.objects ? outlines : nullptr,
                   .ring = options.ring,
                   .class_names = options.classes.empty() ? options.classes : named.class_names};
  if (!options.ring.empty() && !measurements_.any())
    throw UsageError(option("ring"), "this is for {}", option("table")).with_hint("give that too");
}

std::unique_ptr<Sink> PendingOutput::make_sink(Job& job, Index time) {
  std::unique_ptr<Sink> sink =
      output_ ? output_->make_sink(job, time) : std::make_unique<NullSink>(default_tile(info_));
  if (preview_ && time == 0) sink = with_preview(std::move(sink), job, info_, preview_->file());
  if (outlines_ && measurements_.outlines == nullptr)
    sink = with_outlines(std::move(sink), job, info_, outlines_->file(), time);
  return sink;
}

// Objects are found once, for their labels and for their measurements. An image's own labels are
// read a second time to measure them, from a spill if a network gives them.
JobBody PendingOutput::plan(Job& job, Index time, const Sink::Layout& layout) {
  const Image image = time == 0 ? image_ : image_.at_time(time);
  Image::State point = image.state();
  std::vector<JobBody> stages;
  if (!point.objects && (output_ || preview_ || outlines_ || job.group().size() > 1)) {
    if (measurements_.any() && point.array()->order() == AccessOrder::strips &&
        job.group().size() == 1)
      point.lazy = LazyImage(spilled_once(point.array(), job));
    const ArrayPtr pixels = pixels_for(path_, point.lazy);
    stages.push_back(
        keeping_alive(pixels, plan_gather(job, *pixels, layout, make_sink(job, time), "writing")));
    if (!measurements_.any()) return stages.front();
  }
  const auto finder = std::make_shared<objects::ObjectFinder>(job, objects_in(point), true);
  stages.emplace_back([finder] { finder->run(); });
  if (point.objects && (output_ || preview_)) {
    const ArrayPtr pixels = pixels_for(path_, LazyImage(objects::instance_labels(finder)));
    stages.push_back(
        keeping_alive(pixels, plan_transfer(job, *pixels, make_sink(job, time), "writing")));
  }
  if (measurements_.any())
    stages.push_back(plan_measuring(job, finder, info_, point, time, measurements_));
  return in_sequence(std::move(stages));
}

void PendingOutput::sync() {
  if (output_) output_->sync();
  for (std::optional<OutputFile>* file : {&preview_, &outlines_, &table_}) {
    if (*file) (*file)->sync();
  }
}

void PendingOutput::commit() {
  if (output_) output_->commit();
  for (std::optional<OutputFile>* file : {&preview_, &outlines_, &table_}) {
    if (*file) (*file)->commit();
  }
}

Resources with_scratch_beside(const fs::path& path, Resources resources) {
  if (resources.scratch.empty() && std::getenv("TMPDIR") == nullptr)
    resources.scratch = fs::absolute(output_path(path)).parent_path();
  return resources;
}

Report save_distributed(ProcessGroup& group, const Image& image, const fs::path& path,
                        const SaveOptions& options, const Resources& resources,
                        const BatchContext& batch) {
  if (!resources.trace.empty() && overlap(resources.trace, output_path(path))) {
    throw UsageError(option("trace", resources.trace.string()),
                     "this is the output's name, or lies in it")
        .with_hint("choose another");
  }
  const Resources own = with_scratch_beside(path, resources);
  std::optional<PendingOutput> output;
  Sink::Layout layout;
  if (group.is_root()) output.emplace(image, path, options);
  if (output && group.size() > 1) {
    Job probe(ResourceGrant(own, ResourceGrant::Lifetime::short_lived).resources());
    probe.set_group(group);
    layout = output->make_sink(probe, 0)->layout();
  }
  layout = broadcast_value(group, layout);
  Report report;
  try {
    report = image.state().run(
        own,
        [&](Job& job, const LazyImage& /*point*/, Index time) {
          if (batch.buffer_cache != nullptr) job.budget().use_cache(*batch.buffer_cache);
          return output ? output->plan(job, time, layout)
                        : plan_helping(job, (time == 0 ? image : image.at_time(time)).state(), path,
                                       options, layout);
        },
        group);
    if (!output) return report;
    output->sync();
    check_cancelled(resources);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::cancelled || !output || !output->can_resume()) throw;
    throw CancelledError("interrupted")
        .with_hint("pass {} to continue {}", option("resume"), path.string());
  }
  if (batch.before_commit) batch.before_commit();
  output->commit();
  return report;
}

Report Image::save(const fs::path& path, const SaveOptions& options,
                   const Resources& resources) const {
  return save_distributed(ProcessGroup::self(), *this, path, options, resources);
}

}  // namespace tilewise
