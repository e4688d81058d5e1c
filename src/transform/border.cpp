#include "transform/border.hpp"

#include "core/spill.hpp"

namespace tilewise {
namespace {

// A stretch of one axis that comes from one stretch of the array.
struct Run {
  enum class Kind { forward, backward, repeated, outside };
  Interval out;
  Interval from;
  Kind kind;
};

// The run that begins at `at`, and ends at `end` at the latest.
Run run_at(Index at, Index end, Index size, Border border) {
  const Index period = floor_div(at, size);
  if (period != 0 && (border == Border::constant || border == Border::edge)) {
    const Interval out = {at, period < 0 ? std::min<Index>(end, 0) : end};
    if (border == Border::constant) return {out, {}, Run::Kind::outside};
    return {out, period < 0 ? Interval{0, 1} : Interval{size - 1, size}, Run::Kind::repeated};
  }
  const Interval out = {at, std::min(end, (period + 1) * size)};
  const Interval from = {out.begin - period * size, out.end - period * size};
  if (border == Border::wrap || period % 2 == 0) return {out, from, Run::Kind::forward};
  return {out, {size - from.end, size - from.begin}, Run::Kind::backward};
}

std::vector<Run> runs_of(Interval wanted, Index size, Border border) {
  std::vector<Run> runs;
  for (Index at = wanted.begin; at < wanted.end; at = runs.back().out.end) {
    runs.push_back(run_at(at, wanted.end, size, border));
  }
  return runs;
}

void reverse_along(const View& view, int axis) {
  const Interval all = view.box[axis];
  const Box first_half = view.box.with(axis, {all.begin, all.begin + all.size() / 2});
  const Index pixel = view.pixel_bytes();
  for_each_row(first_half, [&](Index z, Index y) {
    for (Index x = first_half[kX].begin; x < first_half[kX].end; ++x) {
      Point mirrored = {z, y, x};
      mirrored[axis] = all.begin + all.end - 1 - mirrored[axis];
      std::swap_ranges(view.at(z, y, x), view.at(z, y, x) + pixel,
                       view.at(mirrored[kZ], mirrored[kY], mirrored[kX]));
    }
  });
}

void repeat_first_along(const View& view, int axis) {
  View first = view;
  first.stride[axis] = 0;
  copy_pixels(first,
              view.crop(view.box.with(axis, {view.box[axis].begin + 1, view.box[axis].end})));
}

void read_runs(Reader& reader, const std::array<Run, 3>& runs, const View& out) {
  const Box from = {{runs[kZ].from, runs[kY].from, runs[kX].from}};
  Box done = Box::at(out.box.origin(), from.extent());
  reader.read(out.crop(done).moved_to(from.origin()));
  for (const int a : {kX, kY, kZ}) {
    done[a] = out.box[a];
    if (runs[a].kind == Run::Kind::backward) reverse_along(out.crop(done), a);
    if (runs[a].kind == Run::Kind::repeated) repeat_first_along(out.crop(done), a);
  }
}

}  // namespace

Surround Surround::of(const ArrayInfo& info, Border border) {
  return {info.extent, border, make_pixel(info.dtype, info.channels, info.background)};
}

std::unique_ptr<Reader> Surround::open(const Array& array, Job& job, const Box& region) const {
  Box drawn;
  for (const int a : kAxes) {
    const Interval enough = {region[a].begin, region[a].begin + 2 * extent[a]};  // Then it repeats.
    const bool periodic = border == Border::reflect || border == Border::wrap;
    for (const Run& run :
         runs_of(periodic ? intersect(region[a], enough) : region[a], extent[a], border)) {
      drawn[a] = hull(drawn[a], run.from);
    }
  }
  return open_any_order(array, job, drawn.empty() ? Box::of({1, 1, 1}) : drawn);
}

std::optional<View> Surround::peek(Reader& reader, const Box& box) const {
  return Box::of(extent).contains(box) ? reader.peek(box) : std::nullopt;
}

std::optional<Pixel> Surround::plain(Reader& reader, const Box& box) const {
  const Box inside = intersect(box, Box::of(extent));
  if (inside == box) return reader.plain(box);
  if (border != Border::constant) return std::nullopt;
  return inside.empty() || reader.plain(inside) == fill ? std::optional(fill) : std::nullopt;
}

std::optional<Pixel> if_unchanged_by_filters(std::optional<Pixel> pixel, DType dtype) {
  const bool rounds_back = size_of(dtype) < Index{sizeof(float)};
  return pixel && (rounds_back || pixel == Pixel(pixel->size())) ? pixel : std::nullopt;
}

void Surround::read(Reader& reader, const View& out) const {
  if (Box::of(extent).contains(out.box)) return reader.read(out);
  const auto runs = [&](int a) { return runs_of(out.box[a], extent[a], border); };
  const std::vector<Run> columns = runs(kX);
  for (const Run& z : runs(kZ)) {
    for (const Run& y : runs(kY)) {
      for (const Run& x : columns) {
        const View part = out.crop({{z.out, y.out, x.out}});
        if (z.from.empty() || y.from.empty() || x.from.empty()) {
          fill_pixels(part, fill);
        } else {
          read_runs(reader, {z, y, x}, part);
        }
      }
    }
  }
}

}  // namespace tilewise
