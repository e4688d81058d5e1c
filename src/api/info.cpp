// The descriptions of images and of models, as JSON. Values for the axes go x, y, z.

#include <nlohmann/json.hpp>

#include "api/state.hpp"
#include "array/axes.hpp"
#include "base/units.hpp"
#include "graph/describe.hpp"
#include "io/geo/georeference.hpp"
#include "io/metadata/colours.hpp"
#include "model/lower.hpp"
#include "transform/colour/colour.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/geometry/orientation.hpp"
#include "transform/steps/steps.hpp"

namespace tilewise {
namespace {

using InfoJson = nlohmann::ordered_json;

constexpr int kInfoVersion = 1;
constexpr int kModelInfoVersion = 1;
constexpr int kShownDigits = 12;

template <class T>
InfoJson unless_empty(const T& value) {
  return value.empty() ? InfoJson() : InfoJson(value);
}

// A map's coordinates are in its system's unit, whatever spacing the user has given it.
void describe_map(const ArrayInfo& info, InfoJson& json) {
  const Georeference own = Georeference::of(info);
  const geo::Crs crs = own.world_crs();
  json["crs_name"] = unless_empty(crs.look_up_name());
  if (!crs.unit.empty()) json["unit"] = crs.unit;
  json["gcps"] = own.gcps.size();
  json["rpc"] = own.rpc.has_value();
}

InfoJson describe_position(const ArrayInfo& info) {
  constexpr std::array kSpaces = {"stage", "patient", "map"};
  const World& world = info.position.world();
  const Affine map = info.position.to_world();
  const int rank = world.kind == World::Kind::patient ? 3 : info.rank;
  const Triple half = {info.rank == 3 ? -0.5 : 0, -0.5, -0.5};
  Triple far = Affine::shifting(half)(to_triple(info.extent));
  if (info.rank == 2) far[kZ] = 0;
  const Bounds edges = bounds_after(map, Bounds{half, far});
  const Unit* unit = length_unit(world.micrometres[kX]);
  InfoJson json = {{"space", kSpaces[static_cast<int>(world.kind)]},
                   {"unit", unit != nullptr ? InfoJson(unit->name) : InfoJson()},
                   {"crs", unless_empty(world.crs)},
                   {"orientation", world.space > 0 ? InfoJson(orientation_of(info)) : InfoJson()}};
  describe_map(info, json);
  const auto shown = [](double value) { return rounded_to_digits(value, kShownDigits) + 0.0; };
  for (int w = kX; w > kX - rank; --w) {
    InfoJson& row = json["affine"].emplace_back();
    for (int a = kX; a > kX - rank; --a) row.push_back(shown(map.rows[w][a]));
    row.push_back(shown(map.rows[w][Affine::kShift]));
    json["bounds"].push_back({shown(edges.low[w]), shown(edges.high[w])});
  }
  return json;
}

InfoJson describe_values(const ArrayInfo& info) {
  InfoJson json = {{"channel_names", info.channel_names()},
                   {"labels", info.labels},
                   {"classes", info.class_names},
                   {"no_data", nullptr}};
  if (info.no_data) {
    json["no_data"] = with_type(info.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) return InfoJson(saturate<T>(*info.no_data));
      return std::isfinite(*info.no_data) ? InfoJson(*info.no_data)
                                          : InfoJson(text("{}", *info.no_data));
    });
  }
  const auto add = [&](const char* key, auto value_of) {
    json[key] = InfoJson::array();
    if (std::ranges::all_of(info.bands,
                            [&](const Band& band) { return value_of(band) == value_of(Band{}); }))
      return;
    for (const Band& band : info.bands) json[key].push_back(value_of(band));
  };
  add("channel_colours", [](const Band& band) { return band.colour ? hex_of(*band.colour) : ""; });
  add("scales", [](const Band& band) { return band.scale; });
  add("offsets", [](const Band& band) { return band.offset; });
  add("units", [](const Band& band) { return band.unit; });
  return json;
}

InfoJson list_of(const std::vector<Step>& steps) {
  InfoJson words = InfoJson::array();
  for (const Step& step : steps) words.push_back(to_text(step));
  return words;
}

InfoJson json_of(const ModelFile::Input& tensor, const ModelDescription::Input& stated) {
  InfoJson shape = InfoJson::array();
  for (const Index side : tensor.shape) shape.push_back(side > 0 ? InfoJson(side) : InfoJson());
  const Inference::Scaling scaling = stated.scaling.value_or(Inference::Scaling{});
  return {{"name", stated.name},
          {"shape", shape},
          {"axes", unless_empty(stated.axes)},
          {"dtype", stated.dtype ? InfoJson(name_of(*stated.dtype)) : InfoJson()},
          {"preprocess", list_of(stated.steps)},
          {"normalize", stated.scaling ? InfoJson(to_text(scaling.normalize)) : InfoJson()},
          {"mean", unless_empty(scaling.mean)},
          {"std", unless_empty(scaling.std)},
          {"problem", unless_empty(stated.problem)}};
}

// The window of a model that states none, and why it needs that.
std::pair<std::vector<Index>, std::string> needed_window(const ModelFile& file,
                                                         const ModelDescription& stated) {
  const std::string& axes = file.inputs.front().axes;
  const int rank = axes.empty() ? static_cast<int>(file.inputs.front().shape.size()) - 2
                   : axes.find('z') == std::string::npos ? 2
                                                         : 3;
  std::vector<int> channels(file.inputs.size());
  for (size_t i = 0; i < channels.size(); ++i) channels[i] = stated_channels(file, i, rank);
  if (rank < 2 || rank > 3 || std::ranges::count(channels, 0) > 0) return {};
  const AxisOrder order = AxisOrder::of_letters(axes);
  std::optional<Extent> extent = exported_extent(file, rank, channels.front());
  if (!extent && std::ssize(stated.size) == rank)
    std::ranges::copy(order.permuted(stated.size), extent.emplace(Extent{1, 1, 1}).rbegin());
  if (!extent) return {};
  const std::vector<Index> window =
      order.inverse().permuted(std::vector(extent->rbegin(), extent->rbegin() + rank));
  try {
    const std::span first(file.outputs.data(), 1);
    const std::string dependence(size_dependence_of(lower(file, rank, *extent, channels, first)));
    if (!dependence.empty()) return {window, "it has a fixed size, and " + dependence};
    for (int a = kX; a > kX - rank; --a) (*extent)[a] *= 2;
    lower(file, rank, *extent, channels, first);
    return {};
  } catch (const Unsupported& error) {
    return {window, error.what()};
  }
}

}  // namespace

std::string Image::info() const {
  const ArrayPtr visible = without_mask(state_->array());
  const ArrayInfo& info = visible->info();
  const Storage& stored = state_->storage;
  const Unit* unit = time_unit(info.time.seconds);
  InfoJson json = {{"version", kInfoVersion},
                   {"shape", info.shape()},
                   {"axes", info.axes()},
                   {"axes_choices", info.axes_from == AxesFrom::ambiguous
                                        ? InfoJson(Axes::choices_for(info.shape()))
                                        : InfoJson()},
                   {"dtype", name_of(info.dtype)},
                   {"mpp", unless_empty(mpp())},
                   {"format", stored.format},
                   {"codec", stored.codec},
                   {"tile", unless_empty(stored.tile)},
                   {"alpha", info.alpha != Alpha::none},
                   {"mask", state_->lazy.info().alpha == Alpha::mask},
                   {"series", stored.series},
                   {"time_points", std::max(stored.time_points, info.time.count)},
                   {"time_step", info.time.step != 0 ? InfoJson(info.time.step) : InfoJson()},
                   {"time_unit", unit != nullptr ? InfoJson(unit->name) : InfoJson()}};
  json.update(describe_values(info));
  if (info.rank > 0) json.update(describe_position(info));
  for (const auto& level : state_->lazy.levels())
    json["levels"].push_back({{"shape", without_mask(level.array)->info().shape()},
                              {"downsample", level.downsample[kX]}});
  return json.dump(-1, ' ', false, InfoJson::error_handler_t::replace);
}

std::string Model::info() const {
  const ModelFile& file = *state_->file;
  const ModelDescription& stated = state_->description;
  const InferOptions& windows = stated.windows;
  const auto [window, reason] = windows.whole || !windows.window.empty()
                                    ? std::pair(windows.window, std::string())
                                    : needed_window(file, stated);
  InfoJson json = {
      {"version", kModelInfoVersion},
      {"format", "onnx"},
      {"opset", file.opset},
      {"orientation", unless_empty(stated.orientation)},
      {"mpp", unless_empty(stated.mpp)},
      {"scale", unless_empty(stated.scale)},
      {"window", unless_empty(window)},
      {"objects", unless_empty(stated.objects ? to_text(*stated.objects) : "")},
      {"window_reason", unless_empty(reason)},
      {"overlap", windows.overlap ? InfoJson(*windows.overlap) : InfoJson()},
      {"blend", windows.blend ? InfoJson(windows.blend == Blend::gaussian ? "gaussian" : "constant")
                              : InfoJson()}};
  for (size_t i = 0; i < file.inputs.size(); ++i)
    json["inputs"].push_back(json_of(file.inputs[i], stated.inputs[i]));
  for (size_t i = 0; i < file.outputs.size(); ++i) {
    const auto& [name, steps, classes, problem] = stated.outputs[i];
    json["outputs"].push_back({{"name", name},
                               {"postprocess", list_of(steps)},
                               {"classes", classes},
                               {"problem", unless_empty(problem)}});
  }
  return json.dump(-1, ' ', false, InfoJson::error_handler_t::replace);
}

}  // namespace tilewise
