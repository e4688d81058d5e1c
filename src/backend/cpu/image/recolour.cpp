// A run of pixels is spread into one plane of floats for each channel. Every operation then works
// on those planes, which stay in the first-level cache, and the result is packed once.

#include <numeric>

#include "backend/common/recolour_factors.hpp"
#include "backend/cpu/image/aligned_vector.hpp"
#include "backend/cpu/image/lookup_table.hpp"
#include "backend/cpu/image/pixel_kernels.hpp"
#include "backend/cpu/image/prefetcher.hpp"
#include "base/error.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/image/recolour.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/image/samples-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

constexpr Index kFloatsInPlanes = 1024;
constexpr Index kShortestRun = 16;  // A multiple of every vector's length.

#include "backend/common/simd/portable_math-inl.hpp"
// After that, which it uses.
#include "backend/common/simd/colours-inl.hpp"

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

  void load_rescaled(const View& source, const Recolour& operation) {
    const auto& op = std::get<colour::Rescale>(operation.op);
    const auto* from = source.at<int32_t>(start_[kZ], start_[kY], start_[kX]);
    for (int c = 0; c < operation.colours; ++c) {
      for (Index i = 0; i < count_; ++i)
        plane(c)[i] = static_cast<float>((from[i * channels_ + c] - op.zero[c]) * op.factor[c]);
    }
    dtype_ = operation.dtype;
  }

  template <class T>
  void store(const View& out) {
    T* to = out.at<T>(start_[kZ], start_[kY], start_[kX]);
    if (channels_ == 3) return store_channels<3>(to, 0);
    for (int c = 0; c < channels_; ++c) store_channels<1>(to + c, c);
  }

  void take(const Recolour& operation) {
    if (dtype_ != operation.dtype && dtype_ != DType::f32) {
      for (int c = 0; c < channels_; ++c)
        change(c, [](Floats v, Index) HWY_ATTR { return rounded(v); });
    }
    colours_ = operation.colours;
    dtype_ = operation.dtype;
    std::visit([&](const auto& op) { apply(op); }, operation.op);
    channels_ = operation.channels;
  }

 private:
  float* plane(int c) { return values_.data() + c * length_; }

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
    const colour::Range range = colour::Range::of(dtype_);
    const Floats low = splat(range.low);
    const Floats high = splat(range.high);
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
    for (int c = 0; c < colours_; ++c) {
      change(c, [line = colour::Line::of(op, c)](Floats v, Index)
                    HWY_ATTR { return rescale(line, v); });
    }
  }

  void apply(const colour::Gamma& op) {
    const Floats exponent = splat(static_cast<float>(op.exponent));
    const Floats white = splat(static_cast<float>(white_of(dtype_)));
    for (int c = 0; c < colours_; ++c)
      change(c, [=](Floats v, Index) HWY_ATTR { return raise(v, exponent, white); });
  }

  void apply(const colour::Mix& op) {
    change_rgb([matrix = colour::Matrix::of(op.map)](const Rgb& in)
                   HWY_ATTR { return mix(matrix, in); });
  }

  void apply(const colour::Hue& op) {
    const Floats sixths = splat(colour::sixths_of(op));
    change_rgb([=](const Rgb& in) HWY_ATTR { return turn_hue(in, sixths); });
  }

  void apply(const colour::Restain& op) {
    change_rgb([stains = colour::Stains::of(op, dtype_)](const Rgb& in)
                   HWY_ATTR { return restain(stains, in); });
  }

  void apply(const colour::Noise& op) {
    const Floats deviation = splat(static_cast<float>(op.deviation));
    for (int c = 0; c < colours_; ++c) {
      const uint64_t key = colour::key_of(op, start_[kZ], start_[kY], c);
      change(c, [=, first = start_[kX]](Floats v, Index i) HWY_ATTR {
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

  void apply(const colour::ArgMax& /*op*/) {
    change(0, [&](Floats, Index i) HWY_ATTR {
      return argmax_of(channels_, [&](int c) HWY_ATTR { return hn::LoadU(kFloat, plane(c) + i); });
    });
  }

  static void apply(const colour::Compare& /*op*/) { ensure(false, "comparisons are exact"); }

  void apply(const colour::Threshold& op) {
    const Floats level = splat(static_cast<float>(op.threshold));
    for (int c = 0; c < colours_; ++c) {
      change(c, [=](Floats v, Index)
                    HWY_ATTR { return hn::IfThenElseZero(hn::Gt(v, level), splat(1)); });
    }
  }

  Index length_;
  AlignedVector<float> values_;
  AlignedVector<float> spare_;
  Point start_{};
  Index count_ = 0;
  int channels_ = 0;
  int colours_ = 0;
  DType dtype_ = DType::f32;
};

// Computes one channel from the first kChannels in registers, which saves the planes' traffic.
template <size_t kChannels, class In, class Out, class Compute>
void reduce_channels(const View& source, const View& out, Compute compute) {
  for_each_row(out.box, [&](Index z, Index y) HWY_ATTR {
    const In* const from = source.at<In>(z, y, out.box[kX].begin);
    Out* const to = out.row<Out>(z, y);
    prefetch_below(source, {z, y, out.box[kX].begin}, out.width());
    for (Index i = 0, count = out.width(), stride = source.channels; i < count; i += kLanes) {
      Floats values[kChannels];
      load_pixels(from + i * stride, stride, count - i, values);
      store_pixels({compute(values)}, to + i, 1, count - i);
    }
  });
}

// Takes the two commonest conversions to one channel: grey, and a threshold.
bool try_one_pass(std::span<const Recolour> operations, const View& source, const View& out) {
  const auto* threshold = std::get_if<colour::Threshold>(&operations.front().op);
  if (threshold != nullptr && operations.size() == 1 && source.channels == 1 &&
      out.dtype == DType::u8) {
    const Floats level = splat(static_cast<float>(threshold->threshold));
    with_kernel_type(source.dtype, [&]<class T>(T) {
      reduce_channels<1, T, uint8_t>(source, out, [=](const Floats(&v)[1]) HWY_ATTR {
        return hn::IfThenElseZero(hn::Gt(v[0], level), splat(1));
      });
    });
    return true;
  }
  const auto* map = std::get_if<colour::Mix>(&operations.front().op);
  const auto* select = std::get_if<colour::Select>(&operations.back().op);
  if (map == nullptr || select == nullptr || operations.size() != 2 ||
      select->channels != std::vector{0} || source.dtype != out.dtype)
    return false;
  const colour::Matrix matrix = colour::Matrix::of(map->map);
  const colour::Range range = colour::Range::of(out.dtype);
  with_kernel_type(out.dtype, [&]<class T>(T) {
    reduce_channels<3, T, T>(source, out, [=](const Floats(&v)[3]) HWY_ATTR {
      return clamp(mix_row(matrix.rows[0], {{v[0], v[1], v[2]}}), splat(range.low),
                   splat(range.high));
    });
  });
  return true;
}

void recolour_box(std::span<const Recolour> operations, const View& source, const View& out) {
  if (try_one_pass(operations, source, out)) return;
  Planes planes(
      std::max(source.channels, std::ranges::max(operations, {}, &Recolour::channels).channels));
  const bool rescales_integers = colour::rescales_integers(operations, source.dtype);
  for_each_row(out.box, [&](Index z, Index y) {
    for (Index x = out.box[kX].begin; x < out.box[kX].end; x += planes.length()) {
      const Index count = std::min(planes.length(), out.box[kX].end - x);
      prefetch_below(source, {z, y, x}, count);
      prefetch_below(out, {z, y, x}, count);
      with_kernel_type(source.dtype, [&]<class T>(T) { planes.load<T>(source, {z, y, x}, count); });
      if (rescales_integers) planes.load_rescaled(source, operations[0]);
      for (const Recolour& operation : operations.subspan(rescales_integers ? 1 : 0))
        planes.take(operation);
      with_kernel_type(out.dtype, [&]<class T>(T) { planes.store<T>(out); });
    }
  });
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(recolour_box);

namespace {

bool is_gamma(const Recolour& operation) {
  return std::holds_alternative<colour::Gamma>(operation.op);
}

// Whether an operation applies one and the same function to each sample.
bool is_uniform(const Recolour& operation) {
  if (operation.colours != operation.channels) return false;
  const auto* rescale = std::get_if<colour::Rescale>(&operation.op);
  if (rescale == nullptr)
    return is_gamma(operation) || std::holds_alternative<colour::Threshold>(operation.op);
  return std::ranges::adjacent_find(rescale->zero, std::not_equal_to()) == rescale->zero.end() &&
         std::ranges::adjacent_find(rescale->factor, std::not_equal_to()) == rescale->factor.end();
}

// The same dense rows, with each sample as a pixel of one channel.
View as_samples(View view) {
  view.box[kX] = {0, view.width() * view.channels};
  view.stride[kX] = size_of(view.dtype);
  view.channels = 1;
  return view;
}

void look_up(std::span<const Recolour> operations, const View& source, const View& out) {
  ByteTable table{};
  std::iota(table.begin(), table.end(), 0);
  const View all = View::dense(table.data(), DType::u8, 1, Box::of({1, 1, std::ssize(table)}));
  HWY_DYNAMIC_DISPATCH(recolour_box)(operations, all, all);
  look_up_bytes(table, source, out);
}

// Uniform operations need no planes. On bytes, a lookup table beats a power, and
// beats any arithmetic if it is vectorised.
void recolour_samples(std::vector<Recolour> operations, const View& source, const View& out) {
  for (Recolour& operation : operations) operation.colours = operation.channels = 1;
  if (source.dtype == DType::u8 && out.dtype == DType::u8 &&
      (has_vector_lookup() || std::ranges::any_of(operations, is_gamma)))
    return look_up(operations, source, out);
  HWY_DYNAMIC_DISPATCH(recolour_box)(operations, source, out);
}

}  // namespace

void recolour(std::span<const Recolour> operations, const View& source, const View& out) {
  if (std::ranges::all_of(operations, is_uniform)) {
    return recolour_samples({operations.begin(), operations.end()},
                            as_samples(source.crop(out.box)), as_samples(out));
  }
  const colour::Select* select = colour::selects_integers(operations, source.dtype);
  if (select == nullptr) return HWY_DYNAMIC_DISPATCH(recolour_box)(operations, source, out);
  for (int c = 0; c < out.channels; ++c)
    copy_pixels(source.channel_range(select->channels[c], 1), out.channel_range(c, 1));
}

}  // namespace tilewise::cpu
#endif
