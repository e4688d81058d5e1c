// The method of Felzenszwalb and Huttenlocher (2012): along each axis in turn, a line's values are
// the heights of parabolas, and their lower envelope is the result.

#include "objects/distance_transform.hpp"

namespace tilewise::objects {
namespace {

struct Parabola {
  double place;
  double height;
  double from;  // Where it becomes the lowest.
  Index id;
};

void transform_run(float* squares, Index* ids, Index stride, Index count, double weight,
                   std::vector<Parabola>& envelope) {
  envelope.clear();
  for (Index i = 0; i < count; ++i) {
    const float height = squares[i * stride];
    if (std::isinf(height)) continue;
    Parabola next = {static_cast<double>(i), height, -HUGE_VAL,
                     ids != nullptr ? ids[i * stride] : 0};
    for (; !envelope.empty(); envelope.pop_back()) {
      const Parabola& last = envelope.back();
      next.from = ((next.height - last.height) / (weight * (next.place - last.place)) + next.place +
                   last.place) /
                  2;
      if (next.from > last.from) break;
    }
    envelope.push_back(next);
  }
  auto lowest = envelope.begin();
  for (Index i = 0; i < count && !envelope.empty(); ++i) {
    if (squares[i * stride] == 0) continue;
    const auto place = static_cast<double>(i);
    while (lowest + 1 != envelope.end() && lowest[1].from < place) ++lowest;
    const double gap = place - lowest->place;
    squares[i * stride] = static_cast<float>(lowest->height + weight * gap * gap);
    if (ids != nullptr) ids[i * stride] = lowest->id;
  }
}

// Nothing beyond a feature is nearer than it is, so each run between two is transformed alone.
void transform_line(float* squares, Index* ids, Index stride, Index count, double weight,
                    std::vector<Parabola>& envelope) {
  for (Index i = 0; i < count; ++i) {
    if (squares[i * stride] == 0) continue;
    const Index first = std::max<Index>(i - 1, 0);
    while (i + 1 < count && squares[i * stride] != 0) ++i;
    transform_run(squares + first * stride, ids != nullptr ? ids + first * stride : nullptr, stride,
                  i + 1 - first, weight, envelope);
  }
}

// The first axis needs no parabolas: a sweep each way counts the steps, for whole rows at a time.
void transform_first_axis(std::span<float> values, Index stride, float spacing) {
  const auto sweep = [&](Index from, Index to) {
    for (Index i = 0; i < stride; ++i)
      values[to + i] = std::min(values[to + i], values[from + i] + 1);
  };
  for (Index row = stride; row < std::ssize(values); row += stride) sweep(row - stride, row);
  for (Index row = std::ssize(values) - stride; row > 0; row -= stride) sweep(row, row - stride);
  for (float& steps : values) steps *= steps * spacing * spacing;
}

}  // namespace

Triple relative_spacing(const ArrayInfo& info) {
  constexpr double kRounding = 1e-4;
  Triple spacing = info.spacing();
  const double finest = *std::min_element(spacing.begin() + info.first_axis(), spacing.end());
  for (const int a : kAxes) {
    const bool is_coarser =
        a >= info.first_axis() && finest > 0 && spacing[a] > finest * (1 + kRounding);
    spacing[a] = is_coarser ? spacing[a] / finest : 1;
  }
  return spacing;
}

void distance_transform(const Dense<float>& squares, const Triple& spacing, Index* ids) {
  std::vector<Parabola> envelope;
  const int first_axis = squares.box[kZ].size() > 1 ? kZ : kY;
  if (ids == nullptr)
    transform_first_axis(squares.all(), squares.stride(first_axis),
                         static_cast<float>(spacing[first_axis]));
  for (int a = kX; a >= first_axis + (ids == nullptr ? 1 : 0); --a) {
    const Index count = squares.box[a].size();
    const Index stride = squares.stride(a);
    for (Index outer = 0; outer < squares.box.volume() && count > 1; outer += count * stride) {
      for (Index first = outer; first < outer + stride; ++first)
        transform_line(&squares[first], ids != nullptr ? ids + first : nullptr, stride, count,
                       spacing[a] * spacing[a], envelope);
    }
  }
}

}  // namespace tilewise::objects
