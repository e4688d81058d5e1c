#include <list>

#include "api/state.hpp"
#include "core/fail.hpp"
#include "core/transfer.hpp"
#include "io/outlines/outlines.hpp"
#include "io/output.hpp"
#include "io/output_file.hpp"
#include "io/preview.hpp"
#include "io/source.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

// A further file that is made from the pixels on their way to the output.
struct Extra {
  using Wrap = std::unique_ptr<Sink> (*)(std::unique_ptr<Sink>, Job&, const ArrayInfo&,
                                         const File&);

  Extra(Wrap how, const fs::path& path, bool overwrite, const ArrayInfo& info)
      : wrap(how), file(path, overwrite, info.sources) {}

  Wrap wrap;
  OutputFile file;
};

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
  if (info.channels > 1 && std::ssize(names) != info.channels) {
    fail(Fault::usage, "--classes {}: each of the {} channels is a class; name them all",
         join(names), info.channels);
  }
  if (names.size() == 1 && info.labels) names.insert(names.begin(), "background");
  clean_names(names);
  (info.channels > 1 || !info.labels ? info.channel_names : info.class_names) = std::move(names);
  return info;
}

}  // namespace

Report Image::save(const fs::path& path, const SaveOptions& options,
                   const Resources& resources) const {
  const Array& array = *state_->array();
  check_extras(path, options, array.info());
  const ArrayInfo info = with_classes(array.info(), options.classes);
  const std::unique_ptr<Output> output = open_output({path, info, options, state_->recipe});
  std::list<Extra> extras;
  if (!options.preview.empty())
    extras.emplace_back(with_preview, options.preview, options.overwrite, info);
  if (!options.outlines.empty())
    extras.emplace_back(with_outlines, options.outlines, options.overwrite, info);

  Resources placed = resources;
  if (placed.scratch.empty() && std::getenv("TMPDIR") == nullptr)
    placed.scratch = fs::absolute(output_place(path)).parent_path();
  const JobPlanner plan = [&](Job& job) {
    std::unique_ptr<Sink> sink = output->make_sink(job);
    for (Extra& extra : extras) sink = extra.wrap(std::move(sink), job, info, extra.file.file());
    return plan_transfer(job, array, std::move(sink), "writing");
  };
  Report report;
  try {
    report = run_job(placed, state_->planner(plan));
    output->sync();
    for (const Extra& extra : extras) extra.file.sync();
    check_cancelled(resources);
  } catch (const Error& error) {
    if (error.kind() != Fault::cancelled || !output->can_resume()) throw;
    fail(Fault::cancelled, "interrupted; pass --resume to continue {}", path.string());
  }
  output->commit();
  for (Extra& extra : extras) extra.file.commit();
  return report;
}

}  // namespace tilewise
