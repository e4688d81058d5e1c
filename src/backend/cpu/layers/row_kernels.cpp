#include "backend/cpu/layers/row_kernels.hpp"

#include "backend/common/across_channels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/layers/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/layers/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

// Maps a dense row as one long pixel, which fills the vectors whatever the channel count.
template <class Function>
HWY_INLINE void map_values(const Row& in, const Row& out, Function function) {
  for_each_vector({out.data, 0, 1, out.pixels * out.channels},
                  [&](Index, Index c, Index left)
                      HWY_ATTR { return function(load_up_to(in.data + c, left)); });
}

void relu_clip_row(const ReluClip& op, const Row& in, const Row& out) {
  map_values(in, out, [op](Floats x) HWY_ATTR { return apply_relu_clip(op, x); });
}

HWY_FLATTEN void activate_row(const Activation& op, const Row& in, const Row& out) {
  const auto map_as = [&](Activation known) HWY_ATTR {
    const Index lines = out.stride == out.channels ? 1 : out.pixels;
    for (Index i = 0; i < lines; ++i) {
      map_values({in[i]}, {out[i], 0, out.pixels / lines, out.channels},
                 [known](Floats x) HWY_ATTR { return activate(known, x); });
    }
  };
  // The usual one gets a loop of its own.
  op.kind == Activation::Kind::gelu ? map_as({Activation::Kind::gelu}) : map_as(op);
}

HWY_FLATTEN void affine_row(const ChannelAffine& op, Index first, const Row in, const Row out) {
  const float* scales = &op.scale[first];
  const float* negatives = op.negative_scale.empty() ? scales : &op.negative_scale[first];
  const float* shifts = &op.shift[first];
  Epilogue(op.relu_clip).with([&](auto end) HWY_ATTR {
    for_each_vector(out, [=](Index i, Index c, Index left) HWY_ATTR {
      const Floats x = load_up_to(in[i] + c, left);
      Floats scale = load_up_to(scales + c, left);
      if (negatives != scales)
        scale = hn::IfThenElse(hn::Lt(x, splat(0)), load_up_to(negatives + c, left), scale);
      return end(hn::MulAdd(x, scale, load_up_to(shifts + c, left)));
    });
  });
}

HWY_FLATTEN void copy_row(const Row in, const Row out) {
  for_each_vector(
      out, [=](Index i, Index c, Index left) HWY_ATTR { return load_up_to(in[i] + c, left); });
}

void softmax_row(const Softmax& op, const Row& in, const Row& out) {
  const Index channels = out.channels;
  const auto shift = [&](const float* from, Index i, float by) HWY_ATTR {
    for (Index c = 0; c < channels; ++c) out[i][c] = from[c] - by;
  };
  for (Index i = 0; i < out.pixels; ++i)
    shift(in[i], i, *std::max_element(in[i], in[i] + channels));
  if (!op.logarithm) map_values(out, out, [](Floats x) HWY_ATTR { return exponential(x); });
  for (Index i = 0; i < out.pixels; ++i) {
    float total = 0;
    for (Index c = 0; c < channels; ++c) total += op.logarithm ? std::exp(out[i][c]) : out[i][c];
    if (op.logarithm) {
      shift(out[i], i, std::log(total));
    } else {
      for (Index c = 0; c < channels; ++c) out[i][c] /= total;
    }
  }
}

HWY_FLATTEN void binary_row(const Binary& op, const Row& a, const Row& b, const Row& out) {
  const auto operand = [](const Row& row, Index i, Index c, Index left) HWY_ATTR {
    return row.channels == 1 ? splat(*row[i]) : load_up_to(row[i] + c, left);
  };
  const auto combine_as = [&](Binary::Kind kind) HWY_ATTR {
    for_each_vector(Row(out), [=](Index i, Index c, Index left) HWY_ATTR {
      return combine(kind, operand(a, i, c, left), operand(b, i, c, left));
    });
  };
  // The usual two get loops of their own.
  if (op.kind == Binary::Kind::add) return combine_as(Binary::Kind::add);
  if (op.kind == Binary::Kind::multiply) return combine_as(Binary::Kind::multiply);
  combine_as(op.kind);
}

// Some vectors of one pixel, from channel `c` on. They share the walk through its taps.
template <bool kMaximum, Index kVectors>
HWY_INLINE void gather_vectors(std::span<const RowTap> rows, std::span<const Tap> taps, Index c,
                               Index left, float* to) {
  constexpr Index kFloatsAhead = 512;
  const auto each = [](auto visit) HWY_ATTR {
    HWY_UNROLL(4)
    for (Index v = 0; v < kVectors; ++v) visit(v);
  };
  const auto join = [](Floats sum, Floats x, float weight) HWY_ATTR {
    return kMaximum ? nan_max(sum, x) : hn::MulAdd(x, splat(weight), sum);
  };
  const Floats nothing = splat(kMaximum ? -kInfinity : 0);
  Floats result[kVectors];
  Floats line[kVectors];
  each([&](Index v) HWY_ATTR { result[v] = nothing; });
  // Row by row, so that a vast window's small terms are not rounded away.
  for (const RowTap& row : rows) {
    each([&](Index v) HWY_ATTR { line[v] = nothing; });
    for (const Tap& tap : taps) {
      const float* from = row.data + tap.index + c;
      each([&](Index v) HWY_ATTR {
        __builtin_prefetch(from + kFloatsAhead + v * kLanes);
        line[v] = join(line[v], load_up_to(from + v * kLanes, left), tap.weight);
      });
    }
    each([&](Index v) HWY_ATTR { result[v] = join(result[v], line[v], row.weight); });
  }
  each([&](Index v) HWY_ATTR { store_up_to(result[v], to + c + v * kLanes, left); });
}

template <bool kMaximum>
HWY_FLATTEN void gather_taps(float fill, std::span<const RowTap> rows, const Tap* columns,
                             const Index* starts, const Row out) {
  constexpr Index kPixelsAhead = 8;
  for (Index i = 0; i < out.pixels; ++i) {
    const std::span taps(columns + starts[i], columns + starts[i + 1]);
    Index c = 0;
    if (rows.empty() || taps.empty()) c = std::fill_n(out[i], out.channels, fill) - out[i];
    const auto take = [&]<Index kVectors>() HWY_ATTR {
      for (; c + kVectors * kLanes <= out.channels; c += kVectors * kLanes) {
        prepare_to_store<kVectors>(out[i + kPixelsAhead] + c, kLanes);
        gather_vectors<kMaximum, kVectors>(rows, taps, c, kLanes, out[i]);
      }
    };
    take.template operator()<4>();
    take.template operator()<2>();
    for (; c < out.channels; c += kLanes)
      gather_vectors<kMaximum, 1>(rows, taps, c, out.channels - c, out[i]);
  }
}

void index_taps(std::span<const RowTap> rows, const Tap* columns, const Index* starts,
                const Row& out) {
  for_each_vector(Row(out), [=](Index i, Index c, Index left) HWY_ATTR {
    Floats largest = splat(-kInfinity);
    Floats place = splat(-1);
    for (const RowTap& row : rows) {
      for (const Tap* tap = columns + starts[i]; tap != columns + starts[i + 1]; ++tap) {
        const Floats x = load_up_to(row.data + tap->index + c, left);
        const auto exceeds = hn::Gt(x, largest);
        largest = hn::IfThenElse(exceeds, x, largest);
        place = hn::IfThenElse(exceeds, splat(row.weight + tap->weight), place);
      }
    }
    return place;
  });
}

void gather_row(const Resample& op, std::span<const RowTap> rows, const Tap* columns,
                const Index* starts, const Row& out) {
  if (op.indices) return index_taps(rows, columns, starts, out);
  (op.maximum ? gather_taps<true> : gather_taps<false>)(op.fill, rows, columns, starts, out);
}

float dot_lines(const float* first, const float* second, Index count) {
  constexpr Index kChains = 4;
  Floats sums[kChains];
  for (Floats& sum : sums) sum = hn::Zero(kFloat);
  Index i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    HWY_UNROLL(4)
    for (Index k = 0; k < kChains; ++k)
      sums[k] = hn::MulAdd(hn::LoadU(kFloat, first + i + k * kLanes),
                           hn::LoadU(kFloat, second + i + k * kLanes), sums[k]);
  }
  for (; i < count; i += kLanes)
    sums[0] =
        hn::MulAdd(load_up_to(first + i, count - i), load_up_to(second + i, count - i), sums[0]);
  return hn::ReduceSum(kFloat, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void add_to_line(float factor, const float* from, Index count, float* to) {
  const Floats factors = hn::Set(kFloat, factor);
  for (Index i = 0; i < count; i += kLanes) {
    const Index left = count - i;
    store_up_to(hn::MulAdd(factors, load_up_to(from + i, left), load_up_to(to + i, left)), to + i,
                left);
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(relu_clip_row);
HWY_EXPORT(activate_row);
HWY_EXPORT(affine_row);
HWY_EXPORT(copy_row);
HWY_EXPORT(softmax_row);
HWY_EXPORT(binary_row);
HWY_EXPORT(gather_row);
HWY_EXPORT(dot_lines);
HWY_EXPORT(add_to_line);

void copy(const Row& in, const Row& out) { HWY_DYNAMIC_DISPATCH(copy_row)(in, out); }

float dot(const float* first, const float* second, Index count) {
  return HWY_DYNAMIC_DISPATCH(dot_lines)(first, second, count);
}

void add_multiple(float factor, const float* from, Index count, float* to) {
  HWY_DYNAMIC_DISPATCH(add_to_line)(factor, from, count, to);
}

void apply(const ReluClip& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(relu_clip_row)(op, in, out);
}

void apply(const Activation& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(activate_row)(op, in, out);
}

void apply(const ChannelAffine& op, Index first, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(affine_row)(op, first, in, out);
}

void apply(const Softmax& op, const Row& in, const Row& out) {
  HWY_DYNAMIC_DISPATCH(softmax_row)(op, in, out);
}

void apply(const ArgMax& /*op*/, const Row& in, const Row& out) {
  for (Index i = 0; i < out.pixels; ++i) {
    *out[i] = static_cast<float>(argmax(in[i], in.channels));
  }
}

void apply(const Dropout& op, RandomKey key, Index first, const Row& in, const Row& out) {
  for (Index i = 0; i < out.pixels; ++i) {
    const RandomKey pixel = key[first + i];
    for (Index c = 0; c < out.channels; ++c) out[i][c] = dropout(op, pixel[c], in[i][c]);
  }
}

void apply(const Binary& op, const Row& left, const Row& right, const Row& out) {
  HWY_DYNAMIC_DISPATCH(binary_row)(op, left, right, out);
}

void resample_row(const Resample& op, std::span<const RowTap> rows, const Tap* columns,
                  const Index* starts, const Row& out) {
  HWY_DYNAMIC_DISPATCH(gather_row)(op, rows, columns, starts, out);
}

}  // namespace tilewise::cpu
#endif
