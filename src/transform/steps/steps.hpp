#pragma once

#include "tilewise/step.hpp"
#include "transform/lazy_image.hpp"

// Transform steps, such as `rotate`. Each is declared once, for the command line, Python and
// augmentation pipelines.

namespace tilewise {

inline constexpr std::string_view kFilters[] = {"nearest", "linear", "cubic", "lanczos"};
inline constexpr std::string_view kBorders[] = {"constant", "edge", "reflect", "wrap"};

struct Parameter {
  enum class Form {
    number,
    list,  ///< Numbers. A list for the axes goes x, y, z, and one value stands for all.
    flag,
    word,
    number_or_word,
    direction,  ///< "x", "y", "z", or three numbers.
  };
  /// How an augmentation pipeline samples from a range, [low, high], that is given for it.
  enum class RangeUse {
    none,       ///< It takes no range, so two numbers are a list.
    all_axes,   ///< One random value serves all three axes.
    each_axis,  ///< Each axis gets its own random value.
    seed,       ///< It takes no range, but gets a random value if none is given.
  };

  std::string_view name;
  Form form = Form::number;
  RangeUse range_use = RangeUse::none;
  double min = -1e12;
  double max = 1e12;
  bool whole = false;
  bool required = false;
  std::span<const std::string_view> words;  ///< The choices, if there is a list of them.

  bool takes_range() const {
    return range_use == RangeUse::all_axes || range_use == RangeUse::each_axis;
  }
  /// Fails, naming the parameter and the value.
  void check(const Step::Value& value) const;
};

class StepArguments;
class StepValues;

struct StepKind {
  enum class Effect {
    geometric,    ///< It applies to masks and points too.
    photometric,  ///< It changes how an image looks.
    conversion,   ///< It changes what values mean, so later statistics measure its result.
  };

  std::string_view name;
  Effect effect;
  std::string_view help;
  std::vector<Parameter> parameters;
  LazyImage (*apply)(const StepArguments& arguments);
  /// Rejects invalid combinations of arguments, as far as is possible without an image.
  void (*check)(const StepValues& values) = nullptr;

  /// Fails if there is no such parameter.
  const Parameter& parameter(std::string_view wanted) const;
};

std::span<const StepKind> all_steps();
/// Fails if there is no such step.
const StepKind& find_step(std::string_view name);

/// Validates the step, as far as is possible without an image.
void check_step(const Step& step, const StepKind& kind);
inline void check_step(const Step& step) { check_step(step, find_step(step.name)); }

/// Steps that measure the whole image, such as stain normalisation, measure `reference`.
LazyImage apply_step(const Step& step, const LazyImage& image, const LazyImage& reference);

/// Parses text such as "elastic:8:grid=64". A value without a name is the first parameter's.
Step parse_step(std::string_view given, const StepKind& kind);
inline Step parse_step(std::string_view given) {
  return parse_step(given, find_step(given.substr(0, given.find(':'))));
}
/// The shortest text that `parse_step` reads as this step.
std::string to_text(const Step& step);
/// The text of each step, separated by spaces.
std::string steps_as_text(std::span<const Step> steps);
/// Returns the shortest decimal text that round-trips.
std::string exact_text(double number);

}  // namespace tilewise
