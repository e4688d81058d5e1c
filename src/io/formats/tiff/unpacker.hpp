#pragma once

#include "io/formats/tiff/stack.hpp"

namespace tilewise::tiff {

/// Turns decompressed rows into an array's pixels: it unpacks bits, applies the palette, and
/// inverts min-is-white.
class Unpacker {
 public:
  explicit Unpacker(const Stack& stack);

  /// Whether the decompressed rows already have the layout and the values that `out` needs.
  bool is_identity(const SamplePlane& plane, const View& out) const;
  Index scratch_bytes() const;

  /// `rows` begin with the view's first pixel, and are `Format::row_bytes` apart.
  void unpack(const Page& page, const SamplePlane& plane, const std::byte* rows, const View& out,
              std::byte* scratch) const;

 private:
  bool rewrites_samples() const;
  void rewrite(const Page& page, const SamplePlane& plane, const std::byte* row, Index width,
               std::byte* to) const;

  const Page::Format& format_;
  bool uses_palette_;
  bool shifted_;
  bool inverts_;
  bool widens_;  // Whether samples of under 8 bits are stretched to 0..255.
};

}  // namespace tilewise::tiff
