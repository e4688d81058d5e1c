#pragma once

#include "array/validity.hpp"
#include "backend/device.hpp"

namespace tilewise {

/// Marks the results of colour operations on invalid values as invalid, and keeps those on valid
/// values off the no-data value.
class ValidityPropagator {
 public:
  /// The steps lead from `from` to `to`.
  ValidityPropagator(const ArrayInfo& from, const ArrayInfo& to, std::span<const Recolour> steps);

  /// Whether `propagate` could change this result of these pixels.
  bool has_work(Device& device, const View& source, const View& out) const;

  /// Works on host memory. `source` covers `out`.
  void propagate(const View& source, const View& out) const;

 private:
  static constexpr int kWholePixel = -1;

  Validity from_;
  Validity to_;
  std::vector<int> origins_;  // The source channel of each channel of the result.
};

}  // namespace tilewise
