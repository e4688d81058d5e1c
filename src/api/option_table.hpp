#pragma once

#include <limits>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "api/fingerprint.hpp"
#include "base/parse.hpp"
#include "tilewise/options.hpp"
#include "tilewise/step.hpp"

// The table that declares each option once. The command line, Python and model metadata all parse
// their options through it.

namespace tilewise {

/// The parsed values of all options.
struct Settings {
  OpenOptions open;
  Geometry geometry;
  std::vector<Step> steps;
  bool tissue = false;
  std::filesystem::path augment;
  std::optional<std::uint64_t> seed;
  InferOptions infer;
  std::map<std::string, std::filesystem::path> inputs;  ///< A model's further inputs, by name.
  DetectOptions detect;
  SaveOptions save;
  std::filesystem::path intensity;
  std::filesystem::path plot;
  Resources resources;
};

/// How one option is named, described and parsed into settings of type `Target`.
template <class Target, class Group>
struct OptionSyntax {
  Group topic;  ///< The group of options that it belongs to. A command accepts whole groups.
  std::string_view name;
  std::string_view value;  ///< The metavar in --help. Empty if it takes no value.
  std::string_view help;
  /// Throws ErrorKind::usage, saying only what the value should be.
  void (*parse)(Target& settings, std::string_view given);

  /// As `parse`, but the message names the option and the value.
  void set(Target& settings, std::string_view given) const {
    with_error_context(option(name, given), [&] { parse(settings, given); });
  }
};

enum class OptionTopic {
  input,
  geometry,
  steps,
  tissue,
  augmentation,
  network,
  objects,
  detection,
  output,
  restart,
  plot,
  resources,
  trace
};

struct Option : OptionSyntax<Settings, OptionTopic> {
  using Topic = OptionTopic;
  /// Adds the option to the fingerprint that identifies an output (see fingerprint.hpp). It has no
  /// default, so a table row that does not say whether it affects the output does not compile.
  struct Fingerprint {
    constexpr Fingerprint(auto function) : add(function) {}
    void (*add)(FingerprintLine& line, const Settings& settings);
  };

  Fingerprint fingerprint;
  bool repeats = false;  ///< It may be given several times, and the values accumulate.
};

/// Option names, each with its value as command-line text.
using OptionValues = std::vector<std::pair<std::string, std::string>>;

std::span<const Option> all_options();
const Option& find_option(std::string_view name);

/// Spells an option as on the command line.
inline std::string as_flag(const OptionRef& option) {
  return text("--{}{}{}", option.name, option.value.empty() ? "" : " ", option.value);
}

// Parsers for the values of options. They fail as those of base/parse.hpp do.

/// Parses a number of bytes such as "512M" or "2 GiB".
std::int64_t parse_size(std::string_view given, double min = 1);
/// Checks a device's name, and returns it.
std::string parse_device(std::string_view given);
/// Splits at commas. A backslash keeps the comma or the backslash after it within a name.
std::vector<std::string> parse_names(std::string_view given);

template <class T>
T parse_between(std::string_view given, T min, T max) {
  const T value = parse_number<T>(given);
  if (value >= min && value <= max) return value;
  if (max == std::numeric_limits<T>::max()) throw UsageError("give {} or more", min);
  throw UsageError("give {} to {}", min, max);
}

}  // namespace tilewise
