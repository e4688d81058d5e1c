#include "objects/methods/methods.hpp"

#include <numeric>
#include <ranges>

#include "base/parse.hpp"
#include "base/units.hpp"

namespace tilewise::objects {
namespace {

using enum Parameter::Form;

constexpr double kWidestReach = 4096;
constexpr std::string_view kLandscapes[] = {"distance", "probability"};

constexpr Parameter counted(std::string_view name, double least, double most) {
  return {.name = name, .min = least, .max = most, .whole = true};
}
constexpr Parameter channel_called(std::string_view name) {
  return {.name = name, .form = number_or_word, .min = 0, .max = kMaxChannels, .whole = true};
}
constexpr Parameter kThreshold = {"threshold"};
constexpr Parameter kClasses = {.name = "classes", .form = list, .whole = true};
constexpr Parameter kReach = counted("reach", 4, kWidestReach);

StepKind syntax(std::string_view name, std::string_view help, std::vector<Parameter> own) {
  own.insert(own.end(), {{.name = "min_size", .form = number_or_word, .min = 0},
                         {.name = "max_size", .form = number_or_word, .min = 1},
                         {"fill_holes", flag}});
  return {name, StepKind::Effect::conversion, help, std::move(own)};
}

const Method kMethods[] = {
    {syntax("components", "Label connected components",
            {counted("connectivity", 1, 26), kThreshold, channel_called("channel"), kClasses}),
     configure_components},
    {syntax("watershed", "Split objects that touch",
            {{.name = "on", .form = word, .words = kLandscapes},
             {.name = "depth", .min = 0},
             kThreshold,
             channel_called("channel"),
             channel_called("background"),
             channel_called("boundary"),
             channel_called("seeds"),
             kClasses,
             kReach}),
     configure_watershed},
    {syntax("stardist", "Decode StarDist's polygons",
            {{.name = "threshold", .min = 0, .max = 1},
             {.name = "nms", .min = 0, .max = 1},
             {.name = "grid", .form = list, .min = 1, .max = 64, .whole = true},
             counted("rays", 3, 1024),
             counted("border", 0, 1024),
             kReach}),
     configure_stardist},
    {syntax("cellpose", "Follow Cellpose's flows",
            {kThreshold, {.name = "flow_threshold", .min = 0}, counted("steps", 1, 1e5), kReach}),
     configure_cellpose},
    {syntax("labels", "Keep the image's own labels", {channel_called("channel"), kClasses}),
     configure_labels},
};

const Method& find_method(std::string_view name) {
  const auto name_of = [](const Method& method) { return method.syntax.name; };
  const auto* found = std::ranges::find(kMethods, name, name_of);
  if (found != std::end(kMethods)) return *found;
  throw UsageError("there is no method '{}'", name)
      .with_hint("choose from {}", join(kMethods | std::views::transform(name_of), ", "));
}

// Returns the number in text such as "20um2" or "20 µm^2", in micrometres to that power.
double in_micrometres(std::string_view given, int dimensions) {
  constexpr std::string_view kPowers[] = {"", "^2", "^3"};
  constexpr std::string_view kSuperscripts[] = {"", "²", "³"};
  const std::string_view power = kPowers[dimensions - 1];
  for (const std::string_view ending :
       {power, power.substr(power.size() / 2), kSuperscripts[dimensions - 1]}) {
    if (!given.ends_with(ending)) continue;
    const std::string_view length = given.substr(0, given.size() - ending.size());
    const size_t digits = std::min(length.find_first_not_of("0123456789."), length.size());
    const double unit = micrometres_in(trimmed(length.substr(digits)));
    if (digits > 0 && unit > 0)
      return parse_number<double>(length.substr(0, digits)) * std::pow(unit, dimensions);
  }
  throw UsageError("give pixels, or a unit as in 20um{}", power.substr(power.size() / 2));
}

Interval sizes_of(const Step& method, const ArrayInfo& info, Interval sizes) {
  constexpr double kRounding = 1e-9;
  const auto pixels = [&](const char* name) {
    const Step::Value& size = method.arguments.at(name);
    return with_error_context(text("{} {}", name, size.word),
                              [&] { return in_pixels(size, info.rank, info); });
  };
  if (method.arguments.contains("min_size"))
    sizes.begin = saturate<Index>(std::ceil(pixels("min_size") * (1 - kRounding)));
  if (method.arguments.contains("max_size")) {
    sizes.end = saturate<Index>(std::floor(pixels("max_size") * (1 + kRounding)) + 1);
    if (sizes.empty()) throw UsageError("no size lies from min_size to max_size");
  }
  return sizes;
}

ArrayInfo labels_on(const ArrayInfo& fields) {
  return {.rank = fields.rank,
          .extent = fields.extent,
          .dtype = DType::i32,
          .time = fields.time,
          .position = fields.position,
          .labels = true,
          .sources = fields.sources};
}

std::vector<std::string> class_names_of(const ArrayInfo& fields, const ForegroundRule& rule) {
  if (rule.kind == ForegroundRule::Kind::argmax) return fields.channel_names();
  if (rule.kind == ForegroundRule::Kind::values && fields.colour_channels() == 1)
    return fields.class_names;
  if (!rule.class_channels.empty()) {
    std::vector<std::string> names = {""};
    for (const int c : rule.class_channels) names.push_back(fields.band(c).name);
    return names;
  }
  if (rule.kind == ForegroundRule::Kind::complement) return {};
  return {"", fields.band(rule.channel).name};
}

}  // namespace

std::optional<int> MethodArguments::channel(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  const std::vector<std::string> names = fields.channel_names();
  const std::string word = string(name, "");
  const auto index = static_cast<int>(
      word.empty() ? number(name)
                   : static_cast<double>(std::ranges::find(names, word) - names.begin()));
  if (index < (word.empty() ? fields.colour_channels() : std::ssize(names))) return index;
  throw UsageError(text("{} {}", name, word.empty() ? text("{}", index) : word),
                   "the channels are 0 to {}{}", fields.colour_channels() - 1,
                   names.empty() ? "" : ", or " + join(names, ", "));
}

ForegroundRule MethodArguments::mask_rule(std::optional<int> chosen) const {
  using enum ForegroundRule::Kind;
  const bool is_mask = fields.labels || !is_float(fields.dtype);
  const bool has_choice = !chosen && fields.colour_channels() > 1;
  if (has_choice && (is_mask || has("threshold"))) {
    throw UsageError("the image has {} channels", fields.colour_channels())
        .with_hint("choose one with channel=N, or make a mask first, such as by {}",
                   option("step", "threshold:otsu"));
  }
  const std::vector<double> classes = list("classes");
  return {.kind = has_choice                     ? argmax
                  : is_mask && !has("threshold") ? values
                                                 : above,
          .channel = chosen.value_or(0),
          .threshold = static_cast<float>(number("threshold", ForegroundRule().threshold)),
          .needs_probabilities = !has("threshold"),
          .may_be_intensities = is_mask && !fields.labels && network == nullptr,
          .classes = {classes.begin(), classes.end()}};
}

std::span<const Method> all_methods() { return kMethods; }

void check_method(const Step& method) { check_step(method, find_method(method.name).syntax); }

Step parse_method(std::string_view given) {
  Step method = parse_step(given, find_method(given.substr(0, given.find(':'))).syntax);
  check_method(method);
  return method;
}

double in_pixels(const Step::Value& size, int dimensions, const ArrayInfo& info) {
  if (size.word.empty()) return size.numbers.front();
  const double micrometres = in_micrometres(size.word, dimensions);
  const Triple all = info.spacing();
  const auto spacing = std::span(all).last(info.rank);
  if (std::ranges::min(spacing) == 0)
    throw UsageError("the image's spacing is unknown, or is in degrees")
        .with_hint("give it with {}, or give pixels", option("source-mpp"));
  return micrometres / (dimensions == 1
                            ? std::ranges::min(spacing)
                            : std::reduce(spacing.begin(), spacing.end(), 1.0, std::multiplies()));
}

SharedSpec apply_method(const Step& method, const LazyImage& fields, const NetworkFacts* network) {
  return with_error_context(option("objects", method.name), [&] {
    const Method& chosen = find_method(method.name);
    check_step(method, chosen.syntax);
    const LazyImage* const stored = fields.stored();  // A palette's indices are the classes.
    const ArrayPtr& array =
        stored != nullptr && stored->info().labels ? stored->array() : fields.array();
    const ArrayInfo& info = array->info();
    if (info.rank == 0) throw UsageError("this result has no spatial axes");
    check_axes(info);
    ObjectSpec spec = {array, labels_on(info)};
    chosen.configure({method, info, network}, spec);
    if (spec.class_names.empty()) spec.class_names = class_names_of(info, spec.foreground);
    spec.rules.pixels = sizes_of(method, spec.info, spec.rules.pixels);
    return std::make_shared<const ObjectSpec>(std::move(spec));
  });
}

}  // namespace tilewise::objects
