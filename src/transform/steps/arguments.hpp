#pragma once

#include "transform/steps/steps.hpp"

namespace tilewise {

/// The arguments of a transform step, each of which has passed `Parameter::check`.
class StepValues {
 public:
  explicit StepValues(const Step& step) : step_(step) {}

  bool has(std::string_view name) const { return step_.arguments.contains(name); }
  /// The result is empty if the argument is not given.
  std::vector<double> list(std::string_view name) const {
    return has(name) ? step_.arguments.find(name)->second.numbers : std::vector<double>{};
  }
  std::string string(std::string_view name, std::string_view absent) const {
    return has(name) ? step_.arguments.find(name)->second.word : std::string(absent);
  }
  double number(std::string_view name, double absent = 0) const {
    return has(name) ? list(name).front() : absent;
  }
  bool flag(std::string_view name) const { return number(name) != 0; }
  std::uint64_t seed() const { return static_cast<std::uint64_t>(number("seed")); }

  /// Returns z, y, x. An axis beyond the rank gets `absent`, as all do if the argument is not
  /// given.
  Triple per_axis(std::string_view name, int rank, double absent) const;
  /// Returns an argument of three values. A single value is repeated.
  Triple triple(std::string_view name, double absent) const;
  std::optional<Border> border() const;
  Sampling sampling() const;

 private:
  const Step& step_;
};

/// A transform step's arguments, its input image, and the image that statistics are measured on.
class StepArguments : public StepValues {
 public:
  StepArguments(const Step& step, const LazyImage& subject, const LazyImage& fitted_to)
      : StepValues(step), image(subject), reference(fitted_to) {}

  const ArrayInfo& info() const { return image.info(); }
  Triple per_axis(std::string_view name, double absent) const {
    return StepValues::per_axis(name, info().rank, absent);
  }
  /// As `per_axis`, for an argument whose values are whole numbers.
  Extent whole_per_axis(std::string_view name, Index absent) const;

  const LazyImage& image;
  const LazyImage& reference;
};

}  // namespace tilewise
