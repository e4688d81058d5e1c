#pragma once

#include "array/array.hpp"

namespace tilewise {

/// An array whose readers a function opens. What that function captures outlives the readers.
class CallbackArray final : public Array {
 public:
  using Open = std::function<std::unique_ptr<Reader>(Job&, const Array&, const Access&)>;

  CallbackArray(ArrayInfo info, AccessOrder order, std::optional<Extent> tile, Open open)
      : Array(std::move(info)), order_(order), tile_(tile), open_(std::move(open)) {}

  AccessOrder order() const override { return order_; }
  std::optional<Extent> tile() const override { return tile_; }
  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    return open_(job, *this, access);
  }

 private:
  AccessOrder order_;
  std::optional<Extent> tile_;
  Open open_;
};

}  // namespace tilewise
