#include "array/view.hpp"

#include <cstring>

namespace tilewise {
namespace {

// Calls `visit(source, target)` for each sample of the batch, cropped to what both views cover.
template <class Visit>
void for_each_overlap(const View& from, const View& to, Visit visit) {
  const Box both = intersect(from.box, to.box);
  if (both.empty()) return;
  for (int n = 0; n < to.batch; ++n) visit(from.sample(n).crop(both), to.sample(n).crop(both));
}

// Writes `count` copies of a pixel, doubling the filled part each time.
void repeat_pixel(std::span<const std::byte> pixel, std::byte* to, Index count) {
  const size_t total = pixel.size() * count;
  std::memcpy(to, pixel.data(), pixel.size());
  for (size_t done = pixel.size(); done < total; done *= 2) {
    std::memcpy(to + done, to, std::min(done, total - done));
  }
}

// Copies pixel by pixel. A constant `pixel_bytes` lets the compiler inline each memcpy.
void copy_apart(const View& from, const View& to, auto pixel_bytes) {
  for_each_row(to.box,
               [&, in_stride = from.stride[kX], out_stride = to.stride[kX]](Index z, Index y) {
                 const std::byte* in = from.row(z, y);
                 std::byte* out = to.row(z, y);
                 for (Index i = 0, count = to.width(); i < count; ++i)
                   std::memcpy(out + i * out_stride, in + i * in_stride, pixel_bytes);
               });
}

template <class From, class To>
void convert_rows(const View& from, const View& to) {
  for_each_row(to.box, [&](Index z, Index y) {
    for (Index x = to.box[kX].begin; x < to.box[kX].end; ++x) {
      const From* source = from.at<From>(z, y, x);
      std::transform(source, source + to.channels, to.at<To>(z, y, x),
                     [](From value) { return saturate<To>(static_cast<double>(value)); });
    }
  });
}

}  // namespace

View View::dense(void* data, DType dtype, int channels, const Box& box, int batch) {
  const Index pixel = channels * size_of(dtype);
  const Index row = pixel * box[kX].size();
  const Index plane = row * box[kY].size();
  return {static_cast<std::byte*>(data), dtype, channels, box, {plane, row, pixel}, batch,
          plane * box[kZ].size()};
}

View View::crop(const Box& part) const {
  View view = *this;
  view.box = intersect(box, part);
  if (!view.box.empty()) view.data = at(view.box[kZ].begin, view.box[kY].begin, view.box[kX].begin);
  return view;
}

View View::moved_to(const Point& origin) const {
  View view = *this;
  view.box = Box::at(origin, box.extent());
  return view;
}

View View::sample(int n) const {
  View view = *this;
  view.data += n * batch_stride;
  view.batch = 1;
  return view;
}

View View::sample_range(Interval samples) const {
  View view = sample(static_cast<int>(samples.begin));
  view.batch = static_cast<int>(samples.size());
  return view;
}

View View::channel_range(int first, int count) const {
  View view = *this;
  view.data += first * size_of(dtype);
  view.channels = count;
  return view;
}

Pixel make_pixel(DType dtype, int channels, std::span<const double> values) {
  Pixel pixel(channels * size_of(dtype));
  if (values.empty()) return pixel;
  with_type(dtype, [&]<class T>(T) {
    for (int c = 0; c < channels; ++c) {
      const T value = saturate<T>(values[c % values.size()]);
      std::memcpy(&pixel[c * sizeof(T)], &value, sizeof(T));
    }
  });
  return pixel;
}

void copy_pixels(const View& from, const View& to) {
  for_each_overlap(from, to, [](const View& source, const View& target) {
    if (source.has_dense_rows() && target.has_dense_rows()) {
      return for_each_row(target.box, [&](Index z, Index y) {
        std::memcpy(target.row(z, y), source.row(z, y), target.row_bytes());
      });
    }
    switch (target.pixel_bytes()) {
      case 1: return copy_apart(source, target, std::integral_constant<size_t, 1>());
      case 2: return copy_apart(source, target, std::integral_constant<size_t, 2>());
      case 3: return copy_apart(source, target, std::integral_constant<size_t, 3>());
      case 4: return copy_apart(source, target, std::integral_constant<size_t, 4>());
      case 8: return copy_apart(source, target, std::integral_constant<size_t, 8>());
      default: return copy_apart(source, target, target.pixel_bytes());
    }
  });
}

void convert_pixels(const View& from, const View& to) {
  if (from.dtype == to.dtype) return copy_pixels(from, to);
  with_type(from.dtype, [&]<class From>(From) {
    with_type(to.dtype, [&]<class To>(To) { for_each_overlap(from, to, convert_rows<From, To>); });
  });
}

bool is_constant(const View& view) {
  const Index pixel = view.pixel_bytes();
  bool plain = std::memcmp(view.data, view.data + pixel, view.row_bytes() - pixel) == 0;
  for_each_row(view.box, [&](Index z, Index y) {
    plain = plain && std::memcmp(view.data, view.row(z, y), view.row_bytes()) == 0;
  });
  return plain;
}

void fill_pixels(const View& view, std::span<const std::byte> pixel) {
  for (int n = 0; n < view.batch; ++n) {
    const View sample = view.sample(n);
    for_each_row(view.box, [&](Index z, Index y) {
      std::byte* row = sample.row(z, y);
      if (!view.has_dense_rows()) {
        for (Index i = 0; i < view.width(); ++i) repeat_pixel(pixel, row + i * view.stride[kX], 1);
      } else if (row == sample.data) {
        repeat_pixel(pixel, row, view.width());
      } else {
        std::memcpy(row, sample.data, view.row_bytes());
      }
    });
  }
}

void zero_pixels(const View& view) { fill_pixels(view, Pixel(view.pixel_bytes())); }

void reverse_along(const View& view, int axis) {
  const Interval all = view.box[axis];
  const Box first_half = view.box.with(axis, {all.begin, all.begin + all.size() / 2});
  // Along x a pixel is swapped at a time, and else a row of them if it is contiguous.
  const bool swaps_rows = axis != kX && view.stride[kX] == view.pixel_bytes();
  const Index count = swaps_rows ? 1 : first_half[kX].size();
  const Index bytes = view.pixel_bytes() * (swaps_rows ? view.width() : 1);
  const View mirrored = mirrored_along(view, axis);
  for_each_row(first_half, [&](Index z, Index y) {
    std::byte* near = view.at(z, y, view.box[kX].begin);
    std::byte* far = mirrored.at(z, y, view.box[kX].begin);
    for (Index i = 0; i < count; ++i, near += view.stride[kX], far += mirrored.stride[kX])
      std::swap_ranges(near, near + bytes, far);
  });
}

View mirrored_along(View view, int axis) {
  view.data += (view.box[axis].size() - 1) * view.stride[axis];
  view.stride[axis] *= -1;
  return view;
}

}  // namespace tilewise
