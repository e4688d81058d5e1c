// A run of pixels is spread into one plane of floats for each channel. Every step then works on
// those planes, which stay in the first-level cache, and the result is packed once.

#include "backend/cpu/pixel_kernels.hpp"
#include "core/dice.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/recolour.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/portable_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

constexpr Index kFloatsInPlanes = 1024;
constexpr Index kShortestRun = 16;  // A multiple of every vector's length.

struct Rgb {
  Floats of[3];
};

class Matrix {
 public:
  explicit Matrix(const Affine& map) {
    for (int c = 0; c < 3; ++c) std::ranges::copy(map.rows[c], rows_[c]);
  }

  HWY_INLINE Rgb operator()(const Rgb& in) const { return {{row(0, in), row(1, in), row(2, in)}}; }

 private:
  HWY_INLINE Floats row(int c, const Rgb& in) const {
    const auto term = [&](int k) HWY_ATTR { return hn::Mul(splat(rows_[c][k]), in.of[k]); };
    return hn::Add(hn::Add(term(0), term(1)), hn::Add(term(2), splat(rows_[c][Affine::kShift])));
  }

  float rows_[3][4];
};

template <class Change>
HWY_INLINE Rgb each_of(const Rgb& in, Change change) {
  return {{change(in.of[0]), change(in.of[1]), change(in.of[2])}};
}

HWY_INLINE Floats smaller(Floats a, Floats b) { return hn::Neg(larger(hn::Neg(a), hn::Neg(b))); }

HWY_INLINE Rgb turn_hue(const Rgb& in, Floats sixths) {
  const auto& [red, green, blue] = in.of;
  const Floats high = larger(larger(red, green), blue);
  const Floats chroma = hn::Sub(high, smaller(smaller(red, green), blue));
  const auto choose = [&](Floats if_red, Floats if_green, Floats if_blue) HWY_ATTR {
    return hn::IfThenElse(hn::Eq(high, red), if_red,
                          hn::IfThenElse(hn::Eq(high, green), if_green, if_blue));
  };
  const Floats lean = choose(hn::Sub(green, blue), hn::Sub(blue, red), hn::Sub(red, green));
  const Floats hue = hn::Add(hn::IfThenZeroElse(hn::Eq(chroma, splat(0)), hn::Div(lean, chroma)),
                             hn::Add(choose(splat(0), splat(2), splat(4)), sixths));
  // A channel is full within a sixth of a turn of its own hue, and empty beyond a third.
  return each_of({{splat(0), splat(2), splat(4)}}, [&](Floats own) HWY_ATTR {
    const Floats away = hn::Sub(hue, own);
    const Floats turns = hn::Round(hn::Mul(away, splat(1.0F / 6)));
    const Floats distance = hn::Abs(hn::Sub(away, hn::Mul(turns, splat(6))));
    return hn::Sub(high, hn::Mul(chroma, clamp(hn::Sub(distance, splat(1)), splat(0), splat(1))));
  });
}

using Bits = hn::Vec<hn::ScalableTag<uint32_t>>;
constexpr hn::ScalableTag<uint32_t> kBits;

// MurmurHash3's finaliser.
HWY_INLINE Bits scrambled(Bits x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kBits, 0x85EB'CA6B));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kBits, 0xC2B2'AE35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// Box and Muller's transform of two hashes of the column and the row's key.
HWY_INLINE Floats gaussian(uint64_t key, Bits columns) {
  const auto uniform = [](Bits bits) HWY_ATTR {  // Above 0, and at most 1.
    const Floats steps = hn::ConvertTo(kFloat, hn::BitCast(kInt, hn::ShiftRight<8>(bits)));
    return hn::Mul(hn::Add(steps, splat(1)), splat(0x1p-24F));
  };
  const Bits first = scrambled(hn::Add(columns, hn::Set(kBits, static_cast<uint32_t>(key))));
  const Bits second = scrambled(hn::Xor(first, hn::Set(kBits, static_cast<uint32_t>(key >> 32))));
  const Floats radius = hn::Sqrt(hn::Mul(splat(-2), logarithm(uniform(second))));
  const Floats turn = uniform(scrambled(hn::Add(first, second)));
  return hn::Mul(radius, sin_of_pi_times(kFloat, hn::Add(turn, turn)));
}

class Planes {
 public:
  explicit Planes(int most_channels)
      : length_(std::max(kFloatsInPlanes / most_channels / kShortestRun, Index{1}) * kShortestRun),
        values_(most_channels * length_),
        spare_(values_.size()) {}

  Index length() const { return length_; }

  template <class T>
  void load(const View& source, const Point& start, Index count) {
    start_ = start;
    count_ = count;
    channels_ = source.channels;
    dtype_ = source.dtype;
    const T* from = source.at<T>(start[kZ], start[kY], start[kX]);
    if (channels_ == 3) return load_channels<3>(from, 0);
    for (int c = 0; c < channels_; ++c) load_channels<1>(from + c, c);
  }

  // Large integers lose digits as floats, so they are rescaled first, in float64.
  void load_rescaled(const View& source, const Recolour& step) {
    const auto& op = std::get<colour::Rescale>(step.op);
    const auto* from = source.at<int32_t>(start_[kZ], start_[kY], start_[kX]);
    for (int c = 0; c < step.colours; ++c) {
      for (Index i = 0; i < count_; ++i)
        plane(c)[i] = static_cast<float>((from[i * channels_ + c] - op.zero[c]) * op.factor[c]);
    }
    dtype_ = step.dtype;
  }

  template <class T>
  void store(const View& out) {
    T* to = out.at<T>(start_[kZ], start_[kY], start_[kX]);
    if (channels_ == 3) return store_channels<3>(to, 0);
    for (int c = 0; c < channels_; ++c) store_channels<1>(to + c, c);
  }

  void take(const Recolour& step) {
    if (dtype_ != step.dtype && dtype_ != DType::f32) {
      for (int c = 0; c < channels_; ++c)
        change(c, [](Floats v, Index) HWY_ATTR { return rounded(v); });
    }
    colours_ = step.colours;
    dtype_ = step.dtype;
    std::visit([&](const auto& op) { apply(op); }, step.op);
    channels_ = step.channels;
  }

 private:
  float* plane(int c) { return values_.data() + c * length_; }
  float white() const { return static_cast<float>(white_of(dtype_)); }

  template <size_t kChannels, class T>
  void load_channels(const T* from, int first) {
    float* const to = plane(first);
    for (Index i = 0, count = count_, stride = channels_, length = length_; i < count;
         i += kLanes) {
      Floats values[kChannels];
      load_pixels(from + i * stride, stride, count - i, values);
      HWY_UNROLL(3)
      for (size_t c = 0; c < kChannels; ++c) hn::StoreU(values[c], kFloat, to + c * length + i);
    }
  }

  template <size_t kChannels, class T>
  void store_channels(T* to, int first) {
    const float* const from = plane(first);
    for (Index i = 0, count = count_, stride = channels_, length = length_; i < count;
         i += kLanes) {
      Floats values[kChannels];
      HWY_UNROLL(3)
      for (size_t c = 0; c < kChannels; ++c) values[c] = hn::LoadU(kFloat, from + c * length + i);
      store_pixels(values, to + i * stride, stride, count - i);
    }
  }

  // Clips to the type's range, and keeps NaN.
  auto clipper() const {
    constexpr float kEndless = std::numeric_limits<float>::infinity();
    const bool endless = dtype_ == DType::f32;
    const Floats low = splat(endless ? -kEndless : static_cast<float>(lowest_of(dtype_)));
    const Floats high = splat(endless ? kEndless : white());
    return [=](Floats v) HWY_ATTR { return clamp(v, low, high); };
  }

  template <class Change>
  void change(int c, Change changed) {
    const auto clipped = clipper();
    float* const values = plane(c);
    for (Index i = 0, count = count_; i < count; i += kLanes)
      hn::StoreU(clipped(changed(hn::LoadU(kFloat, values + i), i)), kFloat, values + i);
  }

  template <class Change>
  void change_rgb(Change changed) {
    const auto clipped = clipper();
    float* const planes[3] = {plane(0), plane(1), plane(2)};
    for (Index i = 0, count = count_; i < count; i += kLanes) {
      const auto at = [&](int c) HWY_ATTR { return hn::LoadU(kFloat, planes[c] + i); };
      const Rgb result = changed(Rgb{{at(0), at(1), at(2)}});
      HWY_UNROLL(3)
      for (int c = 0; c < 3; ++c) hn::StoreU(clipped(result.of[c]), kFloat, planes[c] + i);
    }
  }

  void apply(const colour::Rescale& op) {
    const Floats plus = splat(static_cast<float>(op.plus));
    for (int c = 0; c < colours_; ++c) {
      // In two parts, as the zero may dwarf the differences from it.
      const auto coarse = static_cast<float>(op.zero[c]);
      const auto fine = static_cast<float>(op.zero[c] - coarse);
      const auto factor = static_cast<float>(op.factor[c]);
      change(c, [=](Floats v, Index) HWY_ATTR {
        const Floats distance = hn::Sub(hn::Sub(v, splat(coarse)), splat(fine));
        return hn::Add(hn::Mul(distance, splat(factor)), plus);
      });
    }
  }

  void apply(const colour::Gamma& op) {
    const Floats exponent = splat(static_cast<float>(op.exponent));
    const Floats full = splat(white());
    for (int c = 0; c < colours_; ++c) {
      change(c, [=](Floats v, Index) HWY_ATTR {
        const Floats share = hn::Div(hn::Abs(v), full);
        const Floats power = hn::Mul(exponential(hn::Mul(logarithm(share), exponent)), full);
        const auto usual =
            hn::And(hn::Ge(share, splat(std::numeric_limits<float>::min())), hn::IsFinite(v));
        return hn::IfThenElse(usual, hn::CopySign(power, v), v);
      });
    }
  }

  void apply(const colour::Mix& op) { change_rgb(Matrix(op.map)); }

  void apply(const colour::Hue& op) {
    const Floats sixths = splat(static_cast<float>(6 * std::remainder(op.turns, 1)));
    change_rgb([=](const Rgb& in) HWY_ATTR { return turn_hue(in, sixths); });
  }

  void apply(const colour::Restain& op) {
    const double full = white();
    const Matrix before(op.before.after(Affine::scaling({1 / full, 1 / full, 1 / full})));
    const Matrix between(op.between);
    const Matrix after(Affine::scaling({full, full, full}).after(op.after));
    const Floats floor = splat(static_cast<float>(darkest_of(dtype_)));
    const Floats glass = splat(static_cast<float>(colour::kGlassAbove * full));
    const Floats fading =
        splat(static_cast<float>(1 / ((colour::kGlassAbove - colour::kTissueBelow) * full)));
    change_rgb([&](const Rgb& in) HWY_ATTR {
      const Rgb logs =
          each_of(before(in), [&](Floats v) HWY_ATTR { return logarithm(larger(v, floor)); });
      Rgb out = after(each_of(between(logs), [](Floats v) HWY_ATTR { return exponential(v); }));
      if (!op.spares_glass) return out;
      const Floats darkest = smaller(smaller(in.of[0], in.of[1]), in.of[2]);
      const Floats share = clamp(hn::Mul(hn::Sub(glass, darkest), fading), splat(0), splat(1));
      for (int c = 0; c < 3; ++c)
        out.of[c] = hn::Add(in.of[c], hn::Mul(share, hn::Sub(out.of[c], in.of[c])));
      return out;
    });
  }

  void apply(const colour::Noise& op) {
    const Dice row = Dice(op.seed)[start_[kZ]][start_[kY]];
    const Floats deviation = splat(static_cast<float>(op.deviation));
    for (int c = 0; c < colours_; ++c) {
      change(c, [=, key = row[c].bits(), first = start_[kX]](Floats v, Index i) HWY_ATTR {
        const Bits columns = hn::Iota(kBits, static_cast<uint32_t>(first + i));
        return hn::Add(v, hn::Mul(deviation, gaussian(key, columns)));
      });
    }
  }

  void apply(const colour::Select& op) {
    float* to = spare_.data();
    for (const int c : op.channels) to = std::copy_n(plane(c), length_, to);
    values_.swap(spare_);
  }

  // As NumPy's: the first of equals, and the first NaN.
  void apply(const colour::Largest& /*op*/) {
    change(0, [&](Floats best, Index i) HWY_ATTR {
      Floats index = splat(0);
      for (int c = 1; c < channels_; ++c) {
        const Floats v = hn::LoadU(kFloat, plane(c) + i);
        const auto wins = hn::AndNot(hn::IsNaN(best), hn::Or(hn::Gt(v, best), hn::IsNaN(v)));
        index = hn::IfThenElse(wins, splat(static_cast<float>(c)), index);
        best = hn::IfThenElse(wins, v, best);
      }
      return index;
    });
  }

  void apply(const colour::Above& op) {
    const Floats level = splat(static_cast<float>(op.level));
    for (int c = 0; c < colours_; ++c) {
      change(c, [=](Floats v, Index)
                    HWY_ATTR { return hn::IfThenElseZero(hn::Gt(v, level), splat(1)); });
    }
  }

  Index length_;
  std::vector<float> values_;
  std::vector<float> spare_;
  Point start_{};
  Index count_ = 0;
  int channels_ = 0;
  int colours_ = 0;
  DType dtype_ = DType::f32;
};

void recolour_box(std::span<const Recolour> steps, const View& source, const View& out) {
  Planes planes(
      std::max(source.channels, std::ranges::max(steps, {}, &Recolour::channels).channels));
  const bool rescales_integers = source.dtype == DType::i32 && steps[0].dtype == DType::f32 &&
                                 std::holds_alternative<colour::Rescale>(steps[0].op);
  for_each_row(out.box, [&](Index z, Index y) {
    for (Index x = out.box[kX].begin; x < out.box[kX].end; x += planes.length()) {
      const Index count = std::min(planes.length(), out.box[kX].end - x);
      with_type(source.dtype, [&]<class T>(T) { planes.load<T>(source, {z, y, x}, count); });
      if (rescales_integers) planes.load_rescaled(source, steps[0]);
      for (const Recolour& step : steps.subspan(rescales_integers ? 1 : 0)) planes.take(step);
      with_type(out.dtype, [&]<class T>(T) { planes.store<T>(out); });
    }
  });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(recolour_box);

void recolour(std::span<const Recolour> steps, const View& source, const View& out) {
  const auto* select = std::get_if<colour::Select>(&steps[0].op);
  if (select == nullptr || steps.size() > 1 || source.dtype != DType::i32)
    return HWY_DYNAMIC_DISPATCH(recolour_box)(steps, source, out);
  for (int c = 0; c < out.channels; ++c)  // Floats could not carry these unchanged.
    copy_pixels(source.channel_range(select->channels[c], 1), out.channel_range(c, 1));
}

}  // namespace tilewise::cpu
#endif
