#pragma once

#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "api/service_options.hpp"
#include "tilewise/options.hpp"
#include "tilewise/step.hpp"
#include "train/distributed/grid.hpp"

// Every option is declared here once, as text. Front ends and model metadata go through it.

namespace tilewise {

struct Settings {
  OpenOptions open;
  Geometry geometry;
  std::vector<Step> steps;
  bool tissue = false;
  std::filesystem::path augment;
  std::optional<std::uint64_t> seed;
  InferOptions infer;
  std::map<std::string, std::filesystem::path> inputs;  ///< A model's further ones, by name.
  SaveOptions save;
  std::filesystem::path plot;
  std::optional<int> ranks;
  std::filesystem::path cluster;
  std::optional<RankGrid> grid;
  Credentials credentials;
  ServeOptions serve;
  LoadOptions load;
  CapacityOptions capacity;
  Resources resources;
};

struct Option {
  enum class Topic {
    input,
    geometry,
    steps,
    tissue,
    augmentation,
    network,
    output,
    restart,
    plot,
    grid,
    service,
    load,
    capacity,
    chart,
    credentials,
    resources,
    trace
  };

  Topic topic;
  std::string_view name;
  std::string_view value;  ///< The form of its value. Empty for a flag.
  std::string_view help;
  /// Throws ErrorKind::usage, saying only what the value should be.
  void (*parse)(Settings& settings, std::string_view given);
  bool repeats = false;  ///< Each use adds to those before.

  /// As `parse`, but the message names the option and the value.
  void set(Settings& settings, std::string_view given) const;
};

/// Names and values, as they would be given.
using OptionValues = std::vector<std::pair<std::string, std::string>>;

std::span<const Option> all_options();
const Option& find_option(std::string_view name);

}  // namespace tilewise
