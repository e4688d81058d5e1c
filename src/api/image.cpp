#include "api/state.hpp"
#include "backend/device.hpp"
#include "core/fail.hpp"
#include "core/memory_array.hpp"
#include "core/transfer.hpp"
#include "io/output_file.hpp"
#include "io/preview.hpp"
#include "io/sinks.hpp"
#include "transform/geometry.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

Report write_to(const Image::State& image, const Resources& resources,
                const std::function<std::unique_ptr<Sink>(Job&)>& make_sink) {
  const Array& array = *image.array();
  return run_job(resources, [&](Job& job) {
    open_device(job);  // A device that is missing is an error even where none is needed.
    for (const std::string& warning : image.warnings) job.warn(warning);
    const std::shared_ptr<Sink> sink = make_sink(job);
    const auto transfer =
        std::make_shared<Transfer>(job, array, array.info().box(), *sink, "writing");
    return [sink, transfer] { transfer->run(); };
  });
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

Image Image::open(const fs::path& path, const OpenOptions& options) {
  return Image(std::make_shared<State>(open_source(path, options)));
}

std::vector<Index> Image::shape() const { return state_->array()->info().shape(); }
std::string Image::axes() const { return state_->array()->info().axes(); }
DType Image::dtype() const { return state_->array()->info().dtype; }
std::string Image::format() const { return state_->source.format; }

std::vector<double> Image::mpp() const {
  const ArrayInfo& info = state_->array()->info();
  if (std::ranges::max(info.spacing) == 0) return {};
  return {info.spacing.rbegin(), info.spacing.rbegin() + info.rank};
}

std::vector<Image::Level> Image::levels() const {
  std::vector<Level> levels;
  for (const auto& level : state_->source.levels)
    levels.push_back({level.array->info().shape(), level.downsample[kX]});
  return levels;
}

Image Image::transform(const Geometry& geometry) const {
  State result = *state_;
  result.source = {"", {{apply_geometry(state_->source.levels, geometry)}}};
  return Image(std::make_shared<State>(std::move(result)));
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

Report Image::read(std::span<std::byte> pixels, const Resources& resources) const {
  const ArrayInfo& info = state_->array()->info();
  const View view = info.view(pixels.data(), info.box());
  if (std::ssize(pixels) != view.batch_stride) {
    fail(Fault::usage, "read: the buffer has {} bytes; give one of {}", pixels.size(),
         view.batch_stride);
  }
  return write_to(*state_, resources,
                  [&](Job&) { return std::make_unique<MemorySink>(info, view); });
}

}  // namespace tilewise
