#pragma once

#include "base/random.hpp"
#include "transform/steps/augment_params.hpp"

namespace tilewise {

/// An augmentation pipeline: a transform step whose arguments may be random, or a group of
/// pipelines.
struct Pipeline {
  /// A group that applies its members in order.
  static constexpr std::string_view kCompose = "compose";
  /// A group that applies one random member, with their probabilities as weights.
  static constexpr std::string_view kOneOf = "one_of";

  struct Range {
    double low;
    double high;  ///< Inclusive, for integers.
  };

  /// Returns a pipeline that always applies exactly these steps.
  static Pipeline replaying(const AugmentParams& draw);

  bool is_group() const { return step.name == kCompose || step.name == kOneOf; }
  /// Sets an argument. Two numbers are a range, if the parameter takes one.
  void set(const std::string& argument, const Step::Value& value);
  /// Sets a range or a number for each of the argument's values, or the rows of a matrix.
  void set(const std::string& argument, const std::vector<std::vector<double>>& rows);
  /// Validates this member, as far as is possible without an image.
  void check() const;

  /// Samples the random arguments. The result is a pure function of the pipeline and the arguments.
  AugmentParams draw(std::uint64_t seed, Index epoch, Index index) const;
  /// Returns draws that together apply every reachable step, with all ranges at their low ends or
  /// all at their high ends.
  std::vector<AugmentParams> extremes() const;

  Step step{std::string(kCompose)};  ///< It holds the arguments that are not random.
  std::map<std::string, std::vector<Range>, std::less<>> ranges;
  double probability = 1;
  std::vector<Pipeline> members;
};

/// Reads TOML. Errors give `name` and the line.
Pipeline parse_pipeline(std::string_view toml, std::string_view name);
Pipeline read_pipeline(const std::filesystem::path& path);

/// TOML from which `parse_pipeline` makes a pipeline that samples the same values.
std::string to_toml(const Pipeline& pipeline);

}  // namespace tilewise
