#include "transform/steps/arguments.hpp"

#include "base/parse.hpp"

namespace tilewise {

Triple StepValues::per_axis(std::string_view name, int rank, double absent) const {
  Triple result = {absent, absent, absent};
  if (!has(name)) return result;
  const std::vector<double> values = list(name);
  // A random augmentation is sampled without knowing the rank, and so always has a value for z.
  const bool drawn = values.size() == 3 && find_step(step_.name).parameter(name).range_use ==
                                               Parameter::RangeUse::each_axis;
  if (values.size() != 1 && std::ssize(values) != rank && !drawn) {
    throw UsageError(text("{} {}", name, join(values)),
                     "give one value, or one for each of the {} axes", rank);
  }
  for (int i = 0; i < rank; ++i) result[kX - i] = values[i % values.size()];
  return result;
}

Extent StepArguments::whole_per_axis(std::string_view name, Index absent) const {
  const Triple values = per_axis(name, static_cast<double>(absent));
  return {static_cast<Index>(values[kZ]), static_cast<Index>(values[kY]),
          static_cast<Index>(values[kX])};
}

Triple StepValues::triple(std::string_view name, double absent) const {
  const std::vector<double> values = has(name) ? list(name) : std::vector{absent};
  if (values.size() == 1) return {values[0], values[0], values[0]};
  if (values.size() != 3)
    throw UsageError(text("{} {}", name, join(values)), "give one value or three");
  return {values[0], values[1], values[2]};
}

std::optional<Border> StepValues::border() const {
  if (!has("border")) return std::nullopt;
  return parse_choice<Border>(string("border", ""), kBorders);
}

Sampling StepValues::sampling() const {
  Sampling sampling{.border = border(), .fill = list("fill")};
  if (has("interp"))
    sampling.interpolation = parse_choice<Interpolation>(string("interp", ""), kFilters);
  if (has("antialias")) sampling.antialias = flag("antialias");
  return sampling;
}

}  // namespace tilewise
