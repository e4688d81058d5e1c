// An OME-Zarr label image has the axes, levels and coordinate system of its parent image. The
// result is located on the parent by its provenance, or else by its position in the world, or else
// by its extent.

#include "io/formats/zarr/label_image.hpp"

#include "io/decode_errors.hpp"
#include "io/formats/zarr/multiscale.hpp"
#include "io/metadata/record.hpp"
#include "io/open.hpp"

namespace tilewise::zarr {
namespace {

Node read_parent(const std::filesystem::path& folder, const std::string& name) {
  std::optional<Node> node =
      with_corruption_context(folder.string(), "Zarr", [&] { return Node::read(folder); });
  if (node && !Multiscale(*node).datasets().empty()) return std::move(*node);
  const bool may_hold_images = node && !node->is_array();
  throw UsageError(name, "{} is not an OME-Zarr image, so it cannot have labels", folder.string())
      .with_hint("{}", may_hold_images
                           ? "name a series or a field in it, as in 0/labels or A/1/0/labels"
                           : "write the image there first");
}

// Whether the map only scales, by positive factors, and translates.
bool is_axis_aligned(const Affine& map) {
  constexpr double kRounding = 1e-12;
  return std::ranges::all_of(kAxes, [&](int a) {
    return map.rows[a][a] > 0 && map.rows[a][a] >= map.column_norm(a) * (1 - kRounding);
  });
}

bool knows_spacing(const ArrayInfo& info) { return info.spacing()[kX] > 0; }

// A result of the parent itself is traced back to that, whatever spacing it was given on the way.
std::optional<Affine> onto_own_source(const ArrayInfo& labels, const ArrayInfo& image) {
  std::error_code ignored;
  if (labels.sources.empty() ||
      !std::filesystem::equivalent(labels.sources.front(), image.sources.front(), ignored))
    return std::nullopt;
  const Affine renaming = image.position.to_world().inverse().value_or(Affine{}).compose(
      labels.position.world().from_pixels);
  return (is_axis_aligned(renaming) ? Affine{} : renaming).compose(labels.position.to_source());
}

std::optional<Affine> onto_same_world(const ArrayInfo& labels, const ArrayInfo& image) {
  const World& world = image.position.world();
  const World& own = labels.position.world();
  const World alike = own.kind == World::Kind::map ? own : own.in_units(world.micrometres);
  const Affine map = alike.from_pixels.compose(labels.position.to_source());
  const bool is_at_origin = is_axis_aligned(map) && map.column(Affine::kShift) == Triple{};
  // Programs that lose an image's position leave it at 0.
  const bool has_position =
      !is_at_origin || (knows_spacing(labels) && labels.extent != image.extent);
  const std::optional<Affine> from_world = image.position.to_world().inverse();
  if (!has_position || !from_world || own.kind != world.kind || own.crs != world.crs ||
      knows_spacing(labels) != knows_spacing(image))
    return std::nullopt;
  Affine back = from_world->compose(map);
  if (labels.rank < 3) back.rows[kZ] = Affine{}.rows[kZ];
  return back;
}

std::optional<Affine> onto_same_extent(const ArrayInfo& labels, const ArrayInfo& image) {
  const Triple steps = downsample_of(image.extent, labels.extent);
  const double misfit = std::abs(steps[kY] - steps[kX]) *
                        static_cast<double>(std::min(labels.extent[kY], labels.extent[kX]));
  if (misfit >= std::max(steps[kX], 1.0)) return std::nullopt;
  return Affine::covering(steps);
}

bool overlaps(const ArrayInfo& labels, const Affine& back, const ArrayInfo& image) {
  const Triple low = back({-0.5, -0.5, -0.5});
  const Triple high = back(Affine::shifting({-0.5, -0.5, -0.5})(to_triple(labels.extent)));
  return std::ranges::all_of(kAxes, [&](int a) {
    return high[a] > -0.5 && low[a] < static_cast<double>(image.extent[a]) - 0.5;
  });
}

// Returns the map from the labels' pixels to the image's.
Affine onto_parent(const ArrayInfo& labels, const ArrayInfo& image, const std::string& name) {
  std::optional<Affine> back = onto_own_source(labels, image);
  if (!back) back = onto_same_world(labels, image);
  if (!back) back = onto_same_extent(labels, image);
  if (back && (labels.position.is_nonlinear() || !is_axis_aligned(*back))) {
    throw UsageError(
        name,
        "the result is turned, mirrored or warped against the image, which a label image cannot be")
        .with_hint("leave that step out, or write a .zarr of its own");
  }
  if (!back || !overlaps(labels, *back, image)) {
    throw UsageError(name, "the result ({}) does not lie on the image ({})",
                     join(labels.shape(), " x "), join(image.shape(), " x "))
        .with_hint("give it the image's position or size");
  }
  return *back;
}

}  // namespace

LabelImage::LabelImage(const std::filesystem::path& parent, const ArrayInfo& info, std::string name)
    : name_(std::move(name)), info_(info), parent_(read_parent(parent, name_)) {
  check_result();
  const Source source = open_source(parent, {});
  const ArrayInfo& image = source.levels.front().array->info();
  const Multiscale multiscale(parent_);
  const Node array = parent_.child(string_of(member(multiscale.datasets().front(), "path")));
  layout_.version = parent_.version;
  layout_.letters = stated_letters(parent_, array, open_store(array).first->shape);
  for (const Json& axis : elements(multiscale.axes()))
    layout_.names.push_back(string_of(axis.is_object() ? member(axis, "name") : axis));
  check_axes_against(image);

  const Affine back = onto_parent(info, image, name_);
  info_.position = image.position.compose(back);
  to_intrinsic_ = multiscale.level_map(0, layout_.letters).compose(back);
  choose_levels(source.levels);
  multiscale_ = describe_multiscale();
}

void LabelImage::check_result() const {
  if (!info_.labels) {
    throw UsageError(name_, "the result does not hold labels")
        .with_hint("add {}, {} or {}", option("argmax"), option("threshold"), option("labels"));
  }
  if (info_.channels > 1 || is_float(info_.dtype)) {
    throw UsageError(name_,
                     "a label image has one channel of integers, and the result has {} of {}",
                     info_.channels, name_of(info_.dtype))
        .with_hint("convert it, or write a .zarr of its own");
  }
}

void LabelImage::check_axes_against(const ArrayInfo& image) const {
  if (layout_.letters.empty())
    throw InputError(name_, "the image does not name its axes")
        .with_hint("write a .zarr of its own");
  const bool has_depth = layout_.letters.find('z') != std::string::npos;
  if (info_.extent[kZ] > 1 ? !has_depth : info_.rank < 3 && image.extent[kZ] > 1) {
    throw UsageError(name_, "the result has the axes {}, and the image {}", info_.axes(),
                     image.axes())
        .with_hint("write a .zarr of its own");
  }
  if (info_.time.count > 1 && info_.time.count != image.time.count) {
    throw UsageError(name_, "the result has {} time points, and the image {}", info_.time.count,
                     image.time.count)
        .with_hint("choose one with {}", option("time"));
  }
}

// For each of the parent's datasets, chooses the level of our pyramid with the nearest downsampling
// factor.
void LabelImage::choose_levels(const Pyramid& levels) {
  constexpr int kMostHalvings = 40;
  const bool has_same_grid = info_.extent == levels.front().array->info().extent;
  int level = -1;
  for (size_t i = 0; i < Multiscale(parent_).datasets().size(); ++i) {
    const double factor = i < levels.size() ? levels[i].downsample[kX] : 1;
    level = std::max(level + 1, std::min<int>(std::lround(std::log2(factor)), kMostHalvings));
    Extent extent = info_.extent;
    for (const int a : {kY, kX}) {
      extent[a] = ceil_div(extent[a], Index{1} << std::min(level, kMostHalvings));
      // The parent may round down where we round up.
      if (has_same_grid && i < levels.size() && levels[i].array->info().extent[a] == extent[a] - 1)
        --extent[a];
    }
    layout_.datasets.push_back({level, extent});
  }
}

Json LabelImage::describe_multiscale() const {
  const Multiscale source(parent_);
  Json multiscale = {{"name", std::filesystem::path(name_).filename()}, {"type", "nearest"}};
  for (const char* key : {"version", "axes", "coordinateSystems"}) {
    if (source.json().contains(key)) multiscale[key] = source.json()[key];
  }
  for (const Json& step : elements(member(source.json(), "coordinateTransformations"))) {
    if (!member(member(step, "input"), "path").is_string() &&
        !member(member(step, "output"), "path").is_string())
      multiscale["coordinateTransformations"].push_back(step);
  }
  TimeAxis time = source.time_axis(layout_.letters, false);
  time.start += static_cast<double>(info_.time.first) * time.step;
  const std::string system = source.intrinsic_name();
  for (size_t i = 0; i < layout_.datasets.size(); ++i) {
    const std::string path = std::to_string(i);
    Json steps = describe_level(layout_, i, to_intrinsic_, time);
    if (!system.empty()) {
      steps = Json::array({{{"type", "sequence"},
                            {"input", {{"path", path}}},
                            {"output", {{"name", system}}},
                            {"transformations", steps}}});
    }
    multiscale["datasets"].push_back({{"path", path}, {"coordinateTransformations", steps}});
  }
  return multiscale;
}

Json LabelImage::describe(std::set<Index> values) const {
  Json image_label = describe_labels(info_, std::move(values));
  image_label["source"] = {{"image", "../../"}};
  if (multiscale_.contains("version")) image_label["version"] = multiscale_["version"];
  Json attributes = {{"multiscales", Json::array({multiscale_})}, {"image-label", image_label}};
  if (parent_.attributes.contains("ome")) {
    attributes["version"] = member(parent_.ome(), "version");
    attributes = {{"ome", attributes}};
  }
  const bool with_world = member(parent_.attributes, "tilewise").contains("world");
  attributes["tilewise"] = parse_json(record_of(info_, with_world));
  return attributes;
}

}  // namespace tilewise::zarr
