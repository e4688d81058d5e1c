#include "io/record.hpp"

#include "io/json.hpp"
#include "io/units.hpp"
#include "tilewise/error.hpp"

namespace tilewise {
namespace {

constexpr int kVersion = 1;
constexpr std::array kAlphas = {"none", "straight", "premultiplied"};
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

Json describe_world(const Placement& placement) {
  const World& world = placement.world();
  Json json = {{"kind", kWorlds[static_cast<int>(world.kind)]},
               {"affine", placement.to_world().rows}};
  if (world.kind == World::Kind::patient) json["space"] = world.space;
  if (world.kind != World::Kind::map) return json;
  json["geo_keys"] = world.keys.directory;
  json["geo_numbers"] = world.keys.numbers;
  json["geo_words"] = world.keys.words;
  return json;
}

void apply_world(const Json& json, ArrayInfo& info) {
  World world{.kind = choice_of<World::Kind>(member(json, "kind"), kWorlds),
              .space = saturate<int16_t>(number_of(member(json, "space"), 0)),
              .keys = {.numbers = numbers_of(member(json, "geo_numbers")),
                       .words = word_of(member(json, "geo_words"))}};
  for (const double key : numbers_of(member(json, "geo_keys")))
    world.keys.directory.push_back(saturate<uint16_t>(key));
  const auto rows = elements(member(json, "affine"));
  if (rows.size() != kAxes.size()) return;
  for (const int a : kAxes) {
    const std::vector<double> row = numbers_of(rows[a]);
    if (row.size() != world.from_pixels.rows[a].size()) return;
    std::ranges::copy(row, world.from_pixels.rows[a].begin());
  }
  info.placement = Placement(std::move(world));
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

std::string record_of(const ArrayInfo& info, bool with_world) {
  Json json = {{"tilewise", kVersion}, {"background", Json::array()}, {"labels", info.labels}};
  for (const double value : info.background) json["background"].push_back(json_number(value));
  if (!info.class_names.empty()) json["classes"] = info.class_names;
  if (!info.channel_names.empty()) json["channels"] = info.channel_names;
  if (info.alpha != Alpha::none) json["alpha"] = kAlphas[static_cast<int>(info.alpha)];
  if (std::ranges::max(info.spacing) > 0) json["spacing"] = info.spacing;
  if (info.no_data && with_world) json["no_data"] = json_number(*info.no_data);
  if (info.rank == 3) json["volume"] = true;
  const bool says_more = info.placement.world().kind != World::Kind::stage ||
                         info.placement.to_world() != Placement::on_stage(info.spacing).to_world();
  if (with_world && says_more) json["world"] = describe_world(info.placement);
  return to_text(json);
}

bool apply_record(std::string_view record, ArrayInfo& info) {
  const Json json = parse_record(record);
  if (!member(json, "tilewise").is_number()) return false;
  info.labels = member(json, "labels") == true;
  info.class_names = words_of(member(json, "classes"));
  if (json.contains("no_data")) info.no_data = number_of(json["no_data"], NAN);
  if (member(json, "volume") == true) info.rank = 3;  // It may have only one plane.
  if (info.channel_names.empty()) info.channel_names = words_of(member(json, "channels"));
  if (info.alpha == Alpha::none && info.channels > 1)
    info.alpha = choice_of<Alpha>(member(json, "alpha"), kAlphas);

  const auto background = elements(member(json, "background"));
  if (background.size() == 1 || std::ssize(background) == info.channels) {
    info.background.clear();
    for (const Json& value : background) info.background.push_back(number_of(value, NAN));
  }
  const std::vector<double> spacing = numbers_of(member(json, "spacing"));
  for (int a = info.first_axis(); a <= kX && spacing.size() == kAxes.size(); ++a) {
    if (info.spacing[a] == 0) info.spacing[a] = checked_spacing(spacing[a]);
  }
  apply_world(member(json, "world"), info);
  return true;
}

}  // namespace tilewise
