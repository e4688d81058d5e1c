#include "train/examples/opening.hpp"

#include "core/fail.hpp"
#include "train/data_set.hpp"
#include "transform/normalize.hpp"

namespace tilewise {
namespace {

constexpr Index kMostUsualChannels = 4;
constexpr Index kMostNumbers = Index{1} << 26;

std::string spatial_axes(const ArrayInfo& image) { return image.rank == 3 ? "zyx" : "yx"; }

}  // namespace

std::vector<Index> shape_in(const std::filesystem::path& path) {
  for (const std::string axes : {"x", "yx", "zyx", "tzyx", "tzyxc"}) {
    try {
      const Source source = open_source(path, {.axes = axes});
      std::vector<Index> shape = source.levels.front().array->info().shape();
      if (axes == "x") shape.erase(shape.begin());
      if (axes.starts_with('t')) shape.insert(shape.begin(), source.storage.time_points);
      return shape;
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("--axes")) throw;
    }
  }
  fail(Fault::usage, "{}: give a .npy or HDF5 array of 1 to 5 axes", path.string());
}

std::string axes_for(std::span<const Index> shape) {
  std::string spatial = shape.size() > 3 ? "zyx" : "yx";
  if (shape.size() <= 2) return spatial;
  if (shape.size() == 3 && std::min(shape.front(), shape.back()) > kMostUsualChannels) return "zyx";
  return shape.back() <= shape.front() ? spatial + "c" : "c" + spatial;
}

std::string mask_axes_for(std::span<const Index> shape, const ArrayInfo& image) {
  const std::string spatial = spatial_axes(image);
  if (shape.size() != spatial.size() + 1)
    return shape.size() == spatial.size() ? spatial : axes_for(shape);
  return std::ranges::equal(shape.subspan(1), std::span(image.extent).last(image.rank))
             ? "c" + spatial
             : spatial + "c";
}

Picture open_mask(const std::filesystem::path& path, const ArrayInfo& image) {
  const Source source = open_labels(path, {});
  const ArrayInfo& info = source.levels.front().array->info();
  if (info.axes_from == AxesFrom::names || (info.rank == image.rank && info.extent == image.extent))
    return Picture(source.levels);
  return Picture(open_labels(path, {.axes = mask_axes_for(info.shape(), image)}).levels);
}

Numbers read_numbers(const std::filesystem::path& path, size_t axes, const Resources& resources) {
  const Picture stored = open_picture(path, {.axes = axes == 1 ? "x" : "yx"});
  const Index count = stored.info().box().volume();
  if (count > kMostNumbers)
    fail(Fault::usage, "{}: it has {} targets, and the limit is {}", path.string(), count,
         kMostNumbers);
  Numbers numbers = {std::vector<float>(count), !is_float(stored.info().dtype)};
  const ArrayPtr floats = normalize(stored.array(), stored, {}, {}, {});
  run_job(resources, loading(*floats, reinterpret_cast<std::byte*>(numbers.values.data())));
  return numbers;
}

}  // namespace tilewise
