#include "api/saving.hpp"

#include "core/fail.hpp"
#include "core/gathering.hpp"
#include "core/transfer.hpp"
#include "io/location.hpp"
#include "io/outlines/outlines.hpp"
#include "io/preview.hpp"
#include "io/source.hpp"
#include "transform/colour.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

void check_extra(std::string_view flag, const fs::path& extra, bool well_named,
                 std::string_view extension, const fs::path& output, const ArrayInfo& info) {
  if (!well_named) fail(Fault::usage, "{} {}: end the name in {}", flag, extra.string(), extension);
  if (info.rank == 0)
    fail(Fault::usage, "{} {}: the result is not a picture; leave the flag out", flag,
         extra.string());
  if (overlap(extra, output_place(output)))
    fail(Fault::usage, "{} {}: this is the output's name, or lies in it; choose another", flag,
         extra.string());
}

void check_extras(const fs::path& output, const SaveOptions& options, const ArrayInfo& info) {
  if (const fs::path& path = options.preview; !path.empty())
    check_extra("--preview", path, has_extension(path, ".png"), ".png", output, info);
  const fs::path& path = options.outlines;
  if (!path.empty()) {
    check_extra("--outlines", path, has_extension(path, ".geojson") || has_extension(path, ".json"),
                ".geojson", output, info);
  }
  if (!info.labels && (!path.empty() || (!options.classes.empty() && info.rank > 0))) {
    fail(Fault::usage, "{}: the result does not hold labels; add --argmax, --threshold or --labels",
         path.empty() ? "--classes" : "--outlines");
  }
}

ArrayInfo with_classes(ArrayInfo info, std::vector<std::string> names) {
  if (names.empty()) return info;
  const int channels = info.visible_channels();
  if (channels > 1 && std::ssize(names) != channels) {
    fail(Fault::usage, "--classes {}: each of the {} channels is a class; name them all",
         join(names), channels);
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

// One time point, as the output's format takes it.
ArrayPtr pixels_for(const fs::path& path, const Picture& point) {
  const Picture* stored = point.stored();
  const bool stays_scaled = stored != nullptr && !stored->info().labels &&
                            needs_of_output(path, point.info()).applies_scale;
  const ArrayPtr& array = stays_scaled ? stored->array() : point.array();
  const OutputNeeds needs = needs_of_output(path, array->info());
  return converted(needs.drops_mask ? without_mask(array) : array, needs.dtype);
}

std::unique_ptr<Sink> with_first_preview(std::unique_ptr<Sink> sink, Job& job,
                                         const ArrayInfo& info, const File& file, Index time) {
  return time == 0 ? with_preview(std::move(sink), job, info, file) : std::move(sink);
}

}  // namespace

Saving::Saving(const Image& image, const fs::path& path, const SaveOptions& options)
    : first_(pixels_for(path, image.state().picture)) {
  check_extras(path, options, first_->info());
  info_ = with_classes(first_->info(), options.classes);
  output_ = open_output({path, info_, options, image.state().recipe});
  if (!options.preview.empty())
    extras_.emplace_back(with_first_preview, options.preview, options.overwrite, info_);
  if (!options.outlines.empty())
    extras_.emplace_back(with_outlines, options.outlines, options.overwrite, info_);
}

std::unique_ptr<Sink> Saving::make_sink(Job& job, Index time) {
  std::unique_ptr<Sink> sink = output_->make_sink(job, time);
  for (Extra& extra : extras_)
    sink = extra.wrap(std::move(sink), job, info_, extra.file.file(), time);
  return sink;
}

Work Saving::plan(Job& job) { return plan_transfer(job, *first_, make_sink(job, 0), "writing"); }

void Saving::sync() {
  output_->sync();
  for (const Extra& extra : extras_) extra.file.sync();
}

void Saving::commit() {
  output_->commit();
  for (Extra& extra : extras_) extra.file.commit();
}

Resources with_scratch_beside(const fs::path& path, Resources resources) {
  if (resources.scratch.empty() && std::getenv("TMPDIR") == nullptr)
    resources.scratch = fs::absolute(output_place(path)).parent_path();
  return resources;
}

Report save_among(Group& group, const Image& image, const fs::path& path,
                  const SaveOptions& options, const Resources& resources, const Series& series) {
  if (!resources.trace.empty() && overlap(resources.trace, output_place(path))) {
    fail(Fault::usage, "--trace {}: this is the output's name, or lies in it; choose another",
         resources.trace.string());
  }
  const Resources own = with_scratch_beside(path, resources);
  std::optional<Saving> saving;
  Sink::Layout layout;
  if (group.is_root()) saving.emplace(image, path, options);
  if (saving && group.size() > 1) {
    Job probe(Allowance(own, Allowance::Term::brief).resources());
    probe.share_among(group);
    layout = saving->make_sink(probe, 0)->layout();
  }
  layout = from_root(group, layout);
  Report report;
  try {
    report = image.state().run(
        own,
        [&](Job& job, const Picture& point, Index time) {
          if (series.leftovers != nullptr) job.budget().inherit(*series.leftovers);
          const ArrayPtr pixels = pixels_for(path, point);
          return holding(
              pixels, plan_gathering(job, *pixels, layout,
                                     saving ? saving->make_sink(job, time) : nullptr, "writing"));
        },
        group);
    if (!saving) return report;
    saving->sync();
    check_cancelled(resources);
  } catch (const Error& error) {
    if (error.kind() != Fault::cancelled || !saving || !saving->can_resume()) throw;
    fail(Fault::cancelled, "interrupted; pass --resume to continue {}", path.string());
  }
  if (series.before_commit) series.before_commit();
  saving->commit();
  return report;
}

Report Image::save(const fs::path& path, const SaveOptions& options,
                   const Resources& resources) const {
  return save_among(Group::alone(), *this, path, options, resources);
}

}  // namespace tilewise
