#include "backend/cpu/conv/gemm_microkernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/gemm_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/gemm/microkernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

using namespace im2col;

// For a pixel whose window lies partly on the padding.
void pack_partly(const float* from, Index channels, Interval inside, float* to) {
  for (Index c = 0; c < channels; c += kLanes, to += kTileVector) {
    hn::Store(hn::Zero(kFloat), kFloat, to);
    const Interval part = intersect(inside, {c, c + kLanes});
    if (!part.empty()) std::copy_n(from + part.begin, part.size(), to + part.begin - c);
  }
}

HWY_FLATTEN void pack_pixels(const Row from, Interval inside, float* rows) {
  constexpr Index kFloatsAhead = 1024;
  const Index ahead = ceil_div(kFloatsAhead, from.channels) * from.stride;
  const Index whole = from.channels / kLanes * kLanes;
  for (Index i = 0; i < from.pixels; ++i) {
    const float* pixel = from[i];
    float* to = rows + i * kLanes;
    if (inside.size() < from.channels) {
      pack_partly(pixel, from.channels, inside, to);
      continue;
    }
    for (Index c = 0; c < whole; c += kLanes, to += kTileVector) {
      __builtin_prefetch(pixel + ahead + c);
      hn::Store(hn::LoadU(kFloat, pixel + c), kFloat, to);
    }
    if (whole < from.channels)
      hn::Store(hn::LoadN(kFloat, pixel + whole, from.channels - whole), kFloat, to);
  }
}

class PixelSink {
 public:
  static constexpr Index kRowMultiple = kTileRows / 3;
  static constexpr bool kTakesAll = true;

  explicit PixelSink(const Outputs& outputs)
      : to_(outputs), epilogue_(outputs.is_last ? Epilogue(outputs.op) : Epilogue(ReluClip{})) {}

  template <Index kRows, Index kVectors>
  HWY_INLINE void prefetch(Floats (&sums)[kRows][kVectors], Interval rows, Index panel) const {
    each(sums, rows, panel, [&](Floats&, Index row, Index c, Index) HWY_ATTR {
      __builtin_prefetch(to_.pixels[row] + c, 1);
    });
    if (to_.addends == nullptr || to_.addends == to_.pixels) return;
    each(sums, rows, panel, [&](Floats&, Index row, Index c, Index) HWY_ATTR {
      __builtin_prefetch(to_.addends[row] + c);
    });
  }

  template <Index kRows, Index kVectors>
  HWY_INLINE void store(Floats (&sums)[kRows][kVectors], Interval rows, Index panel) const {
    const Index first = 2 * panel * kLanes;
    const Index left = to_.op.out_channels - first;
    const FirstLanes lanes[] = {FirstLanes(left), FirstLanes(std::max<Index>(left - kLanes, 0))};
    if (to_.addends != nullptr) {
      each(sums, rows, panel,
           [&, from = to_.addends](Floats& sum, Index row, Index c, Index v)
               HWY_ATTR { sum = hn::Add(sum, lanes[v].load(from[row] + c)); });
    }
    Floats bias[kVectors];
    for_each_index<kVectors>([&](Index v) HWY_ATTR {
      bias[v] = to_.is_last ? lanes[v].load(&to_.op.bias[first + v * kLanes]) : hn::Zero(kFloat);
    });
    epilogue_.with([&, pixels = to_.pixels](auto end) HWY_ATTR {
      each(sums, rows, panel, [&](Floats sum, Index row, Index c, Index v) HWY_ATTR {
        lanes[v].store(end(hn::Add(sum, bias[v])), pixels[row] + c);
      });
    });
  }

 private:
  // Calls `visit(sum, row, channel, vector)` for the sums of the rows that exist.
  template <Index kRows, Index kVectors, class Visit>
  static HWY_INLINE void each(Floats (&sums)[kRows][kVectors], Interval rows, Index panel,
                              Visit visit) {
    for_each_sum(sums, [&](Floats& sum, Index r, Index v) HWY_ATTR {
      if (r <= kRows - kRowMultiple || r < rows.size())
        visit(sum, rows.begin + r, (2 * panel + v) * kLanes, v);
    });
  }

  Outputs to_;
  Epilogue epilogue_;
};

void multiply_to_pixels(const gemm::Matrix& matrix, const gemm::PackedRows& rows, Interval panels,
                        const float* next, const Outputs& outputs) {
  multiply(matrix, rows, panels, next, PixelSink(outputs));
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(pack_pixels);
HWY_EXPORT(multiply_to_pixels);

void im2col::pack(const Row& from, Interval inside, float* to) {
  HWY_DYNAMIC_DISPATCH(pack_pixels)(from, inside, to);
}

void im2col::multiply(const gemm::Matrix& matrix, const gemm::PackedRows& rows, Interval panels,
                      const float* next, const Outputs& outputs) {
  HWY_DYNAMIC_DISPATCH(multiply_to_pixels)(matrix, rows, panels, next, outputs);
}

}  // namespace tilewise::cpu
#endif
