#include "io/record.hpp"

#include "core/units.hpp"
#include "io/colour_text.hpp"
#include "io/geo/georeference.hpp"
#include "io/json.hpp"
#include "tilewise/error.hpp"

namespace tilewise {
namespace {

constexpr int kVersion = 1;
constexpr std::array kAlphas = {"none", "straight", "premultiplied", "mask"};
constexpr Triple kMicrometres = {1, 1, 1};
constexpr std::array kWorlds = {"stage", "patient", "map"};

template <class Enum>
Enum choice_of(const Json& value, std::span<const char* const> names) {
  const auto found = std::ranges::find(names, word_of(value));
  return static_cast<Enum>(found != names.end() ? found - names.begin() : 0);
}

std::vector<std::string> words_of(const Json& array) {
  std::vector<std::string> words(elements(array).size());
  std::ranges::transform(elements(array), words.begin(), word_of);
  return words;
}

// A stage's and a patient's maps are stored in micrometres, whatever their unit.
Json describe_world(const Placement& placement) {
  World world = placement.world().for_pixels(placement.to_source());
  Json json = {{"kind", kWorlds[static_cast<int>(world.kind)]}, {"unit", world.micrometres}};
  if (world.kind != World::Kind::map) world = world.in_units(kMicrometres);
  json["affine"] = world.from_pixels.rows;
  if (world.kind == World::Kind::patient) json["space"] = world.space;
  if (world.qform) json.update({{"qform", world.qform->rows}, {"qform_space", world.qform_space}});
  if (!world.georeference) return json;
  json["geo_keys"] = world.georeference->keys;
  json["geo_numbers"] = world.georeference->numbers;
  json["geo_words"] = world.georeference->words;
  return json;
}

std::optional<Affine> affine_of(const Json& json) {
  Affine map;
  const auto rows = elements(json);
  if (rows.size() != kAxes.size()) return std::nullopt;
  for (const int a : kAxes) {
    const std::vector<double> row = numbers_of(rows[a]);
    if (row.size() != map.rows[a].size()) return std::nullopt;
    std::ranges::copy(row, map.rows[a].begin());
  }
  return map;
}

// 0 for each that is missing or implausible.
Triple lengths_of(const Json& json) {
  Triple lengths{};
  const std::vector<double> numbers = numbers_of(json);
  for (int a = 0; a <= kX && numbers.size() == kAxes.size(); ++a)
    lengths[a] = checked_spacing(numbers[a]) > 0 ? numbers[a] : 0;
  return lengths;
}

// Without a unit, the spacing tells which axes have one.
void apply_world(const Json& json, const Triple& spacing, ArrayInfo& info) {
  const std::optional<Affine> map = affine_of(member(json, "affine"));
  if (!map) return;
  World world{.kind = choice_of<World::Kind>(member(json, "kind"), kWorlds),
              .from_pixels = *map,
              .space = saturate<int16_t>(number_of(member(json, "space"), 0)),
              .qform = affine_of(member(json, "qform")),
              .qform_space = saturate<int16_t>(number_of(member(json, "qform_space"), 0))};
  const Triple units = lengths_of(member(json, "unit"));
  if (world.kind == World::Kind::map) {
    Georeference georeference{.numbers = numbers_of(member(json, "geo_numbers")),
                              .words = word_of(member(json, "geo_words"))};
    for (const double key : numbers_of(member(json, "geo_keys")))
      georeference.keys.push_back(saturate<uint16_t>(key));
    world.georeference = std::make_shared<const Georeference>(std::move(georeference));
    world.micrometres = units;
  } else {
    for (const int a : kAxes) world.micrometres[a] = units[a] > 0 ? 1 : 0;
    world = world.in_units(units);
  }
  info.placement = Placement(std::move(world));
  if (!json.contains("unit")) info.placement = info.placement.with_spacing(spacing);
}

void apply_position(const Json& json, ArrayInfo& info) {
  constexpr double kRounding = 1e-5;  // Of the spacings that formats hold.
  Triple stated = info.spacing();
  Triple spacing = lengths_of(member(json, "spacing"));
  apply_world(member(json, "world"), spacing, info);
  const Triple present = info.spacing();
  for (const int a : kAxes) {
    if (stated[a] > 0) spacing[a] = stated[a];
    if (std::abs(spacing[a] - present[a]) <= kRounding * spacing[a]) spacing[a] = 0;
  }
  if (spacing != Triple{}) info.placement = info.placement.with_spacing(spacing);
}

void describe_bands(const ArrayInfo& info, Json& json) {
  const auto add = [&](const char* key, auto value_of) {
    if (std::ranges::all_of(info.bands,
                            [&](const Band& band) { return value_of(band) == value_of(Band{}); }))
      return;
    for (const Band& band : info.bands) json[key].push_back(value_of(band));
  };
  add("channels", [](const Band& band) { return band.name; });
  add("colours", [](const Band& band) { return band.colour ? hex_of(*band.colour) : ""; });
  add("scales", [](const Band& band) { return band.scale; });
  add("offsets", [](const Band& band) { return band.offset; });
  add("units", [](const Band& band) { return band.unit; });
}

// What the format itself has said of a channel stands.
void apply_bands(const Json& json, ArrayInfo& info) {
  const auto take = [&]<class T>(const char* key, T Band::* field, auto value_of) {
    const auto values = elements(member(json, key));
    for (int c = 0; c < info.channels && std::ssize(values) == info.channels; ++c) {
      if (info.band(c).*field == Band{}.*field) info.edit_band(c).*field = value_of(values[c]);
    }
  };
  take("channels", &Band::name, word_of);
  take("colours", &Band::colour, [](const Json& value) { return colour_from_hex(word_of(value)); });
  take("scales", &Band::scale, [](const Json& value) { return number_of(value, 1); });
  take("offsets", &Band::offset, [](const Json& value) { return number_of(value, 0); });
  take("units", &Band::unit, word_of);
}

void apply_time(const Json& json, TimeAxis& time) {
  // A format that lacks the unit has the same times in another.
  if (const double unit = number_of(member(json, "unit"), 0); unit > 0 && time.seconds > 0) {
    time.step *= time.seconds / unit;
    time.start *= std::exchange(time.seconds, unit) / unit;
  }
  if (time.step == 0) time.step = number_of(member(json, "step"), 0);
  if (time.start == 0) time.start = number_of(member(json, "start"), 0);
  if (time.seconds == 0) time.seconds = number_of(member(json, "unit"), 0);
}

Json parse_record(std::string_view record) {
  if (!record.starts_with('{') || record.find(R"("tilewise")") == std::string::npos) return {};
  try {
    return parse_json(record);
  } catch (const Error&) {
    return {};  // Someone else's text.
  }
}

}  // namespace

bool says_more_than_spacing(const ArrayInfo& info) {
  const Placement plain = Placement::on_stage(info.spacing());
  const World& world = info.placement.world();
  return world.kind != World::Kind::stage || world.micrometres != plain.world().micrometres ||
         info.placement.to_world() != plain.to_world();
}

std::string record_of(const ArrayInfo& info, bool with_world) {
  Json json = {{"tilewise", kVersion}, {"background", Json::array()}, {"labels", info.labels}};
  for (const double value : info.background) json["background"].push_back(json_number(value));
  if (!info.class_names.empty()) json["classes"] = info.class_names;
  for (size_t i = 0; i < info.class_colours.size() && info.labels; ++i)
    json["class_colours"].push_back(hex_of(info.class_colours[i]));
  describe_bands(info, json);
  if (const TimeAxis& time = info.time; time.step != 0 || time.start != 0)
    json["time"] = {{"step", time.step}, {"start", time.start}, {"unit", time.seconds}};
  if (info.alpha != Alpha::none) json["alpha"] = kAlphas[static_cast<int>(info.alpha)];
  if (info.spacing() != Triple{}) json["spacing"] = info.spacing();
  if (info.no_data) json["no_data"] = json_number(*info.no_data);
  if (info.rank == 3) json["volume"] = true;
  if (with_world && says_more_than_spacing(info)) json["world"] = describe_world(info.placement);
  return to_text(json);
}

bool apply_record(std::string_view record, ArrayInfo& info) {
  const Json json = parse_record(record);
  if (!member(json, "tilewise").is_number()) return false;
  info.labels = member(json, "labels") == true;
  info.class_names = words_of(member(json, "classes"));
  if (json.contains("no_data")) info.no_data = number_of(json["no_data"], NAN);
  if (member(json, "volume") == true) {
    info.rank = 3;  // It may have only one plane.
    info.axes_from = AxesFrom::names;
  }
  if (json.contains("class_colours")) info.class_colours.clear();
  for (const std::string& digits : words_of(member(json, "class_colours")))
    info.class_colours.push_back(colour_from_hex(digits).value_or(Rgb{}));
  apply_bands(json, info);
  apply_time(member(json, "time"), info.time);
  if (info.alpha == Alpha::none && info.channels > 1)
    info.alpha = choice_of<Alpha>(member(json, "alpha"), kAlphas);

  const auto background = elements(member(json, "background"));
  if (background.size() == 1 || std::ssize(background) == info.channels) {
    info.background.clear();
    for (const Json& value : background) info.background.push_back(number_of(value, NAN));
  }
  apply_position(json, info);
  return true;
}

}  // namespace tilewise
