#include <numeric>

#include "api/state.hpp"
#include "backend/device.hpp"
#include "core/axes.hpp"
#include "core/fail.hpp"
#include "core/memory_array.hpp"
#include "core/per_axis.hpp"
#include "core/transfer.hpp"
#include "io/output_file.hpp"
#include "io/preview.hpp"
#include "io/sinks.hpp"
#include "io/source.hpp"
#include "stream/network_array.hpp"
#include "transform/geometry.hpp"
#include "transform/steps.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

Report write_to(const Image::State& image, const Resources& resources,
                const std::function<std::unique_ptr<Sink>(Job&)>& make_sink) {
  const Array& array = *image.array();
  const JobPlanner plan = [&](Job& job) {
    return plan_transfer(job, array, make_sink(job), "writing");
  };
  return run_job(resources, image.planner(plan));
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
ArrayPtr labels_of(const Image::State& image, const Step& step) {
  InferOptions options = image.scores->options;
  options.argmax = step.name == "argmax";
  if (!options.argmax) options.threshold = step.arguments.at("level").numbers.front();
  const ArrayPtr labels = apply_network(image.scores->model, image.scores->input, options);
  ArrayInfo info = labels->info();
  info.sources = image.array()->info().sources;
  return redescribe(labels, std::move(info));
}

void check_preview(const fs::path& preview, const fs::path& output, int rank) {
  if (extension_of(preview) != ".png")
    fail(Fault::usage, "--preview {}: end the name in .png", preview.string());
  if (rank == 0)
    fail(Fault::usage, "--preview {}: the result is not a picture; leave the flag out",
         preview.string());
  std::error_code ignored;
  if (fs::weakly_canonical(fs::absolute(preview), ignored) ==
      fs::weakly_canonical(fs::absolute(output), ignored)) {
    fail(Fault::usage, "--preview {}: this is the output's name; choose another", preview.string());
  }
}

}  // namespace

Image Image::State::then(Picture result) const {
  return Image(std::make_shared<State>(std::move(result), "", warnings, applied));
}

JobPlanner Image::State::planner(JobPlanner plan) const {
  return [this, plan = std::move(plan)](Job& job) {
    open_device(job);  // A device that is missing is an error even where none is needed.
    for (const std::string& warning : warnings) job.warn(warning);
    return plan(job);
  };
}

Image Image::open(const fs::path& path, const OpenOptions& options) {
  Source source = open_source(path, options);
  return Image(std::make_shared<State>(Picture(std::move(source.levels)), source.format));
}

Image Image::wrap(const Pixels& pixels, const OpenOptions& options,
                  std::shared_ptr<const void> owner) {
  ArrayInfo info = Axes(options.axes, pixels.shape, "array").describe(pixels.dtype);
  if (!options.source_mpp.empty())
    info.spacing = positive_per_axis(options.source_mpp, info.rank, "--source-mpp", 0);
  return image_of(
      memory_array(info, strided(pixels, info, options.axes, "array"), std::move(owner)));
}

std::vector<Index> Image::shape() const { return state_->array()->info().shape(); }
std::string Image::axes() const { return state_->array()->info().axes(); }
DType Image::dtype() const { return state_->array()->info().dtype; }
std::string Image::format() const { return state_->format; }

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
  return state_->then(apply_geometry(state_->picture, geometry));
}

Image Image::apply(const Step& step) const {
  const Picture result = apply_step(step, state_->picture, state_->picture);
  if (state_->scores && (step.name == "argmax" || step.name == "threshold"))
    return state_->then(Picture(labels_of(*state_, step)));
  return state_->then(result);
}

Report Image::save(const fs::path& path, const SaveOptions& options,
                   const Resources& resources) const {
  const ArrayInfo& info = state_->array()->info();
  const SinkFactory make_sink = sink_for(path, info.rank, options);
  if (!options.preview.empty()) check_preview(options.preview, path, info.rank);
  OutputFile output(path, options.overwrite, info.sources);
  std::optional<OutputFile> preview;
  if (!options.preview.empty()) preview.emplace(options.preview, options.overwrite, info.sources);

  Resources placed = resources;
  if (placed.scratch.empty() && std::getenv("TMPDIR") == nullptr)
    placed.scratch = fs::absolute(path).parent_path();
  Report report = write_to(*state_, placed, [&](Job& job) {
    std::unique_ptr<Sink> sink = make_sink(job, info, output.file(), options);
    return preview ? with_preview(std::move(sink), job, info, preview->file()) : std::move(sink);
  });

  output.sync();
  if (preview) preview->sync();
  check_cancelled(resources);
  output.commit();
  if (preview) preview->commit();
  return report;
}

Report Image::read(const Pixels& out, const Resources& resources) const {
  const ArrayInfo& info = state_->array()->info();
  if (out.shape != info.shape() || out.dtype != info.dtype) {
    fail(Fault::usage, "out: it is {} {}; give one that is {} {}", join(out.shape, " x "),
         name_of(out.dtype), join(info.shape(), " x "), name_of(info.dtype));
  }
  const StridedPixels view = strided(out, info, info.axes(), "out");
  return write_to(*state_, resources,
                  [&](Job&) { return std::make_unique<MemorySink>(info, view); });
}

}  // namespace tilewise
