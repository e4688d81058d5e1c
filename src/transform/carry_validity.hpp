#pragma once

#include "backend/device.hpp"
#include "core/validity.hpp"

namespace tilewise {

/// Marks what colour steps have made of invalid values, and keeps what they have made of valid ones
/// off the no-data value.
class ValidityCarrier {
 public:
  /// The steps lead from `from` to `to`.
  ValidityCarrier(const ArrayInfo& from, const ArrayInfo& to, std::span<const Recolour> steps);

  /// Whether `carry` could change this result of these pixels.
  bool has_work(Device& device, const View& source, const View& out) const;

  /// On the host. `source` covers `out`.
  void carry(const View& source, const View& out) const;

 private:
  static constexpr int kWholePixel = -1;

  Validity from_;
  Validity to_;
  std::vector<int> origins_;  // The source's channel behind each of the result's.
};

}  // namespace tilewise
