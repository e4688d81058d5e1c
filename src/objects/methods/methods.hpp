#pragma once

#include "objects/objects.hpp"
#include "transform/steps/arguments.hpp"

// The methods that find objects. Each is declared once, with the syntax of a transform step.

namespace tilewise::objects {

/// A method's arguments, and what it is applied to.
class MethodArguments : public StepValues {
 public:
  MethodArguments(const Step& method, const ArrayInfo& info, const NetworkFacts* facts)
      : StepValues(method), fields(info), network(facts) {}

  /// Returns the channel that an argument gives by its number or its name.
  std::optional<int> channel(std::string_view name) const;
  /// Returns the rule for a mask or for probabilities, by `channel`, `threshold` and `classes`.
  ForegroundRule mask_rule(std::optional<int> chosen) const;

  const ArrayInfo& fields;
  const NetworkFacts* network;
};

struct Method {
  StepKind syntax;
  /// Completes a spec, which has its fields, and the description of labels on their pixel grid.
  void (*configure)(const MethodArguments& given, ObjectSpec& spec);
};

std::span<const Method> all_methods();
/// Parses text such as "watershed:min_size=20", and checks it as far as is possible without fields.
Step parse_method(std::string_view given);
void check_method(const Step& method);

/// Returns an argument that is a number of pixels, or a length, an area or a volume with its unit,
/// such as "20um2", in pixels. A length counts the finest spacing.
double in_pixels(const Step::Value& size, int dimensions, const ArrayInfo& info);

void configure_components(const MethodArguments& given, ObjectSpec& spec);
void configure_labels(const MethodArguments& given, ObjectSpec& spec);
void configure_watershed(const MethodArguments& given, ObjectSpec& spec);
void configure_stardist(const MethodArguments& given, ObjectSpec& spec);
void configure_cellpose(const MethodArguments& given, ObjectSpec& spec);

}  // namespace tilewise::objects
