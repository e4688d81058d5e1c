// netCDF (CF) and NeXus give each dimension a 1-D dataset of coordinates. Evenly spaced coordinates
// become the array's position and time axis.

#include "io/formats/hdf5/coordinates.hpp"

#include "base/parse.hpp"
#include "base/units.hpp"
#include "io/formats/hdf5/attributes.hpp"
#include "io/geo/georeference.hpp"
#include "io/metadata/axis_metadata.hpp"

namespace tilewise::hdf5 {
namespace {

constexpr Index kMostCoordinates = Index{1} << 21;
constexpr double kCoordinateError = 0.1;  // Of a step. Coordinates are often float32.

std::vector<double> read_coordinates(const LibraryLock& h5, const Dataset& scale, Index count) {
  if (!scale.type || scale.shape != std::vector{count} || count > kMostCoordinates) return {};
  // netCDF gives a dimension that has no variable a dataset too, and never writes it.
  const bool is_written = h5->Dget_storage_size(scale.id) > 0;
  h5.check_memory(false);
  if (!is_written) return {};
  std::vector<double> values(count);
  h5.check(h5->Dread(scale.id, *h5->float64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  const Band packing = read_packing(h5, scale.id);
  for (double& value : values) value = value * packing.scale + packing.offset;
  return values;
}

// CF identifies an axis by its unit or its attributes, whatever it is called.
Dimension dimension_of(const LibraryLock& h5, const Dataset& scale, Index count) {
  Dimension dimension{scale.path.substr(scale.path.rfind('/') + 1),
                      read_coordinates(h5, scale, count), read_text(h5, scale.id, "units")};
  const std::string& unit = dimension.unit;
  const std::string standard = read_text(h5, scale.id, "standard_name");
  const bool is_angle = unit.starts_with("degree");
  const bool is_x = standard == "projection_x_coordinate" ||
                    (is_angle && (unit.ends_with("east") || unit.ends_with('E')));
  const bool is_y = standard == "projection_y_coordinate" ||
                    (is_angle && (unit.ends_with("north") || unit.ends_with('N')));
  dimension.is_on_map = is_x || is_y;
  if (dimension.is_on_map) {
    dimension.name = is_x ? "x" : "y";
  } else if (unit.find(" since ") != std::string::npos) {
    dimension.name = "t";
  } else if (const std::string axis = read_text(h5, scale.id, "axis"); axis.size() == 1) {
    dimension.name = axis;
  }
  return dimension;
}

std::optional<Dataset> find_variable(const LibraryLock& h5, hid_t root, const Dataset& beside,
                                     const std::string& path) {
  std::optional<Id> found = path.empty() ? std::nullopt : find_dataset(h5, root, path);
  if (!found) return std::nullopt;
  return Dataset(h5, std::move(*found), beside.named, path);
}

std::string sibling_of(const Dataset& dataset, const std::string& name) {
  return name.starts_with('/') ? name : dataset.path.substr(0, dataset.path.rfind('/') + 1) + name;
}

// Returns the paths of the coordinates, if the dataset is the signal of an NXdata group.
std::vector<std::string> nexus_scales(const LibraryLock& h5, hid_t root, const Dataset& dataset) {
  const std::optional<Id> group = parent_of(h5, root, dataset);
  if (!group || sibling_of(dataset, read_text(h5, *group, "signal")) != dataset.path) return {};
  std::vector<std::string> paths = read_strings(h5, *group, "axes");
  for (std::string& path : paths) path = sibling_of(dataset, path);
  return paths;
}

// Returns the coordinate system as GDAL reads it: empty if the file has none, and nothing if the
// file gives only the parameters of a projection.
std::optional<std::string> crs_definition(const LibraryLock& h5, hid_t root, const Dataset& dataset,
                                          bool is_in_degrees) {
  const std::string name = read_text(h5, dataset.id, "grid_mapping");
  const std::optional<Dataset> mapping =
      name.empty() ? std::nullopt : find_variable(h5, root, dataset, sibling_of(dataset, name));
  for (const char* key : {"crs_wkt", "spatial_ref"}) {
    if (std::string wkt = mapping ? read_text(h5, mapping->id, key) : ""; !wkt.empty()) return wkt;
  }
  if (is_in_degrees) return "EPSG:4326";
  return mapping ? std::nullopt : std::optional<std::string>("");
}

void place_on_map(const Affine& from_pixels, const std::string& crs, double micrometres,
                  ArrayInfo& info) {
  Georeference{geo::Crs::from_text(crs), from_pixels}.place(info);
  World world = info.position.world();
  if (world.crs.empty()) world.micrometres = {0, micrometres, micrometres};
  info.position = SpatialTransform(std::move(world));
}

// Returns the reason why the grid cannot be georeferenced, or an empty string.
std::string_view apply_map(const Dimension& y, const Dimension& x,
                           const std::optional<std::string>& crs, ArrayInfo& info) {
  if (!crs) return "a netCDF grid mapping without crs_wkt";
  // Coordinate systems are in metres, also where the variables are in kilometres.
  const double factor = x.unit == "km" ? 1000 : 1;
  const Triple steps = {1, even_increment(y.values, kCoordinateError) * factor,
                        even_increment(x.values, kCoordinateError) * factor};
  if (steps[kY] == 0 || steps[kX] == 0) return "a netCDF grid with uneven coordinates";
  place_on_map(Affine::scaling(steps, {0, y.values.front() * factor, x.values.front() * factor}),
               *crs, micrometres_in(x.unit) / factor, info);
  return {};
}

std::string_view apply_stage(std::span<const Dimension* const> spatial, ArrayInfo& info) {
  World world;
  for (int a = info.first_axis(); a <= kX; ++a) {
    const auto& [name, values, unit, is_on_map] = *spatial[a];
    const double step = even_increment(values, kCoordinateError);
    if (micrometres_in(unit) == 0 || values.size() < 2) continue;
    if (step == 0 && a != kZ) return "a netCDF or NeXus grid with uneven coordinates";
    if (checked_spacing(std::abs(step) * micrometres_in(unit)) == 0) continue;
    world.from_pixels.rows[a][a] = step * micrometres_in(unit);
    world.from_pixels.rows[a][Affine::kShift] = values.front() * micrometres_in(unit);
    world.micrometres[a] = 1;
  }
  if (world.micrometres != Triple{}) info.position = SpatialTransform(std::move(world));
  return {};
}

// The unit may be followed by an epoch, as in "hours since 2020-01-01".
void apply_time_coordinates(const Dimension& dimension, TimeAxis& time) {
  const double step = even_time_step(dimension.values);
  if (step == 0) return;
  time.step = step;
  time.start = dimension.values.front();
  time.seconds = seconds_in(split(dimension.unit, ' ').front());
}

}  // namespace

std::vector<Dimension> read_dimensions(const LibraryLock& h5, hid_t root, const Dataset& dataset) {
  std::vector<std::string> paths = read_dimension_scales(h5, dataset.id);
  if (paths.empty()) paths = nexus_scales(h5, root, dataset);
  std::vector<Dimension> dimensions(dataset.shape.size());
  for (size_t i = 0; i < paths.size() && paths.size() == dimensions.size(); ++i) {
    if (const std::optional<Dataset> scale = find_variable(h5, root, dataset, paths[i]))
      dimensions[i] = dimension_of(h5, *scale, dataset.shape[i]);
  }
  return dimensions;
}

std::string axes_of(std::span<const Dimension> dimensions, std::span<const Index> shape) {
  std::vector<std::string> names(dimensions.size());
  std::ranges::transform(dimensions, names.begin(), &Dimension::name);
  std::string letters = letters_for(names, shape);
  // A dimension such as an angle or a wavelength was given z only because no other letter fits.
  if (const size_t z = letters.find('z'); z != std::string::npos && lower_case(names[z]) != "z" &&
                                          shape[z] > 1 && micrometres_in(dimensions[z].unit) == 0)
    return {};
  return letters;
}

void apply_coordinates(const LibraryLock& h5, hid_t root, const Dataset& dataset,
                       std::span<const Dimension> dimensions, std::string_view letters, bool raw,
                       ArrayInfo& info) {
  const Dimension unknown;
  const auto along = [&](char axis) {
    const size_t side = letters.find(axis);
    return side == std::string::npos ? &unknown : &dimensions[side];
  };
  apply_time_coordinates(*along('t'), info.time);
  const std::array spatial = {along('z'), along('y'), along('x')};
  const Dimension& y = *spatial[kY];
  const Dimension& x = *spatial[kX];
  const bool is_map = (y.is_on_map && x.is_on_map) || has_attribute(h5, dataset.id, "grid_mapping");
  const bool is_in_degrees = x.is_on_map && x.unit.starts_with("degree");
  const std::string_view problem =
      is_map && y.values.size() > 1 && x.values.size() > 1
          ? apply_map(y, x, crs_definition(h5, root, dataset, is_in_degrees), info)
          : apply_stage(spatial, info);
  if (!problem.empty() && !raw) refuse_unless_raw(dataset, problem);
}

}  // namespace tilewise::hdf5
