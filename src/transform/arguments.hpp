#pragma once

#include "transform/steps.hpp"

namespace tilewise {

/// What a step is applied with. Its values have passed `check_step`.
class Arguments {
 public:
  Arguments(const Step& step, const Picture& subject, const Picture& fitted_to)
      : picture(subject), reference(fitted_to), step_(step) {}

  const ArrayInfo& info() const { return picture.info(); }

  bool has(std::string_view name) const { return step_.arguments.contains(name); }
  /// Empty if not given.
  std::vector<double> list(std::string_view name) const;
  std::string word(std::string_view name, std::string_view absent) const;
  double number(std::string_view name, double absent = 0) const;
  bool flag(std::string_view name) const { return number(name) != 0; }
  std::uint64_t seed() const { return static_cast<std::uint64_t>(number("seed")); }

  /// As z, y, x. An axis that the image lacks gets `absent`, as all do if the argument is not given.
  Triple per_axis(std::string_view name, double absent) const;
  Extent whole_per_axis(std::string_view name, Index absent) const;
  /// One value for each of three things, or one for all.
  Triple three(std::string_view name, double absent) const;
  std::optional<Border> border() const;
  Sampling sampling() const;

  const Picture& picture;
  const Picture& reference;

 private:
  const Step& step_;
};

}  // namespace tilewise
