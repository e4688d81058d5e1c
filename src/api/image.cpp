#include <charconv>
#include <numeric>

#include "api/recipe.hpp"
#include "api/state.hpp"
#include "backend/device.hpp"
#include "backend/device_array.hpp"
#include "core/axes.hpp"
#include "core/fail.hpp"
#include "core/memory_array.hpp"
#include "core/per_axis.hpp"
#include "core/transfer.hpp"
#include "io/location.hpp"
#include "io/source.hpp"
#include "io/trace_file.hpp"
#include "transform/colour.hpp"
#include "transform/geometry.hpp"
#include "transform/steps.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

// A name goes before a number, as some channels are named after their wavelength.
int find_channel(const ArrayInfo& info, const std::string& given) {
  const auto& names = info.channel_names;
  if (const auto named = std::ranges::find(names, given); named != names.end())
    return static_cast<int>(named - names.begin());
  int number = -1;
  const char* end = given.data() + given.size();
  if (std::from_chars(given.data(), end, number).ptr == end && number >= 0 &&
      number < info.channels)
    return number;
  fail(Fault::usage, "--channels {}: the image has channels 0 to {}{}", given, info.channels - 1,
       names.empty() ? "" : ", named " + join(names, ", "));
}

Pyramid with_channels(Pyramid levels, const std::vector<std::string>& wanted) {
  if (wanted.empty()) return levels;
  std::vector<int> indices(wanted.size());
  std::ranges::transform(wanted, indices.begin(), [&](const std::string& given) {
    return find_channel(levels.front().array->info(), given);
  });
  for (Level& level : levels)
    level.array = select_channels(level.array, indices, indices.size() > 1);
  return levels;
}

StridedPixels strided(const Pixels& pixels, const ArrayInfo& info, const std::string& letters,
                      std::string_view name) {
  std::vector<Index> strides = pixels.strides;
  if (strides.empty()) {
    strides.resize(pixels.shape.size());
    std::exclusive_scan(pixels.shape.rbegin(), pixels.shape.rend(), strides.rbegin(),
                        size_of(pixels.dtype), std::multiplies{});
  }
  const auto is_aligned = [&](Index bytes) { return bytes % size_of(pixels.dtype) == 0; };
  if (strides.size() != pixels.shape.size() || !std::ranges::all_of(strides, is_aligned) ||
      !is_aligned(reinterpret_cast<std::intptr_t>(pixels.data))) {
    fail(Fault::usage, "{}: give a stride for each axis, and align every element", name);
  }
  View view = info.view(pixels.data, info.box());
  if (info.rank == 0) return {view, strides.front()};
  const Axes axes(letters, pixels.shape, name);
  for (const int a : kAxes) {
    if (info.extent[a] > 1) view.stride[a] = axes.of(kAxisNames[a], strides, 0);
  }
  return {view, axes.of('c', strides, 0)};
}

// Labels that are made within the network's sweep, so that its scores are never stored.
ArrayPtr labels_of(const Image::State& image, const Step& step, const ArrayInfo& described) {
  Inference inference = *image.scores;
  InferOptions& options = inference.options;
  options.argmax = step.name == "argmax";
  if (!options.argmax) options.threshold = step.arguments.at("level").numbers.front();
  const ArrayPtr labels = apply_network(inference);
  ArrayInfo info = labels->info();
  info.sources = described.sources;
  info.channel_names = described.channel_names;
  info.class_names = described.class_names;
  return redescribe(labels, std::move(info));
}

}  // namespace

Image Image::State::then(Picture result, std::string line) const {
  const auto next = std::make_shared<State>(std::move(result), recipe, warnings, applied);
  if (!recipe.empty()) next->recipe.push_back(std::move(line));
  return Image(next);
}

JobPlanner Image::State::planner(JobPlanner plan) const {
  return [this, plan = std::move(plan)](Job& job) {
    open_device(job);  // A device that is missing is an error even where none is needed.
    for (const std::string& warning : warnings) job.warn(warning);
    return plan(job);
  };
}

Report Image::State::run(const Resources& resources, const JobPlanner& plan, Group& group) const {
  const JobPlanner whole = planner([&](Job& job) {
    job.share_among(group);
    return plan(job);
  });
  if (resources.trace.empty() || !group.is_root()) return run_job(resources, whole);
  TraceFile trace(resources.trace, array()->info().sources);
  Report report = run_job(resources, [&](Job& job) {
    job.record_in(&trace);
    job.budget().reserve(TraceFile::kHeldBytes);
    return whole(job);
  });
  trace.commit();
  return report;
}

Image Image::open(const fs::path& path, const OpenOptions& options) {
  Source source = open_source(path, options);
  State state{Picture(with_channels(std::move(source.levels), options.channels)),
              {recipe_line(options)},
              std::move(source.warnings)};
  // An open file stays as it was, even if another takes its name.
  if (const fs::path file = Location::of(path).file; fs::is_regular_file(file))
    state.recipe.push_back(text("opened {} ({})", file.filename().string(), stamp_of(file)));
  state.storage = std::move(source.storage);
  return Image(std::make_shared<State>(std::move(state)));
}

Image Image::wrap(const Pixels& pixels, const OpenOptions& options,
                  std::shared_ptr<const void> owner) {
  const Axes axes(options.axes, pixels.shape, "array");
  if (axes.time_points() > 1)
    fail(Fault::usage, "--axes {}: an array in memory has no time axis; index it first",
         options.axes);
  ArrayInfo info = axes.describe(pixels.dtype);
  if (!options.source_mpp.empty())
    info.spacing = positive_per_axis(options.source_mpp, info.rank, "--source-mpp", 0);
  info.placement = Placement::on_stage(info.spacing);
  const ArrayPtr array = device_array(
      info, {strided(pixels, info, options.axes, "array"), pixels.device}, std::move(owner));
  return image_of(with_channels({{array}}, options.channels).front().array);
}

std::vector<Index> Image::shape() const { return state_->array()->info().shape(); }
std::string Image::axes() const { return state_->array()->info().axes(); }
DType Image::dtype() const { return state_->array()->info().dtype; }
std::vector<std::string> Image::channel_names() const {
  return state_->array()->info().channel_names;
}
Storage Image::storage() const { return state_->storage; }

std::vector<double> Image::mpp() const {
  const ArrayInfo& info = state_->array()->info();
  if (std::ranges::max(info.spacing) == 0) return {};
  return {info.spacing.rbegin(), info.spacing.rbegin() + info.rank};
}

std::vector<Image::Level> Image::levels() const {
  std::vector<Level> levels;
  for (const auto& level : state_->picture.levels())
    levels.push_back({level.array->info().shape(), level.downsample[kX]});
  return levels;
}

Image Image::transform(const Geometry& geometry) const {
  return state_->then(apply_geometry(state_->picture, geometry), recipe_line(geometry));
}

Image Image::apply(const Step& step) const {
  const Picture result = apply_step(step, state_->picture, state_->picture);
  if (state_->scores && (step.name == "argmax" || step.name == "threshold"))
    return state_->then(Picture(labels_of(*state_, step, result.info())), to_text(step));
  return state_->then(result, to_text(step));
}

Report Image::read(const Pixels& out, const Resources& resources) const {
  return state_->read(out, resources, Group::alone());
}

Report Image::State::read(const Pixels& out, const Resources& resources, Group& group) const {
  const ArrayInfo& info = array()->info();
  if (out.shape != info.shape() || out.dtype != info.dtype) {
    fail(Fault::usage, "out: it is {} {}; give one that is {} {}", join(out.shape, " x "),
         name_of(out.dtype), join(info.shape(), " x "), name_of(info.dtype));
  }
  const StridedPixels view = strided(out, info, info.axes(), "out");
  const JobPlanner plan = [&](Job& job) {
    return plan_transfer(job, *array(), device_sink(job, info, {view, out.device}), "writing");
  };
  return run(resources, plan, group);
}

}  // namespace tilewise
