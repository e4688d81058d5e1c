#include "objects/methods/flow_check.hpp"

namespace tilewise::objects {
namespace {

constexpr double kNeighbours = 9;

// Returns the rounded centroid if it is in the mask, and else the mask's nearest pixel.
Index centre_of(const Dense<double>& mask) {
  const Index width = mask.stride(kY);
  std::array<Index, 3> sums{};  // The pixels, and their coordinates within the border.
  for (Index y = 0, i = 0; i < mask.box.volume(); ++y) {
    for (Index x = 0; x < width; ++x, ++i) {
      if (mask[i] > 0) sums = {sums[0] + 1, sums[1] + y - 1, sums[2] + x - 1};
    }
  }
  const auto mean = [&](int a) {
    return 1 + std::lrint(static_cast<double>(sums[a]) / static_cast<double>(sums[0]));
  };
  const auto [row, column] = std::pair(mean(kY), mean(kX));
  if (mask[row * width + column] > 0) return row * width + column;
  std::pair<Index, Index> nearest = {INT64_MAX, 0};
  for (Index i = 0; i < mask.box.volume(); ++i) {
    const auto [dy, dx] = std::pair(i / width - row, i % width - column);
    if (mask[i] > 0) nearest = std::min(nearest, {dy * dy + dx * dx, i});
  }
  return nearest.second;
}

void diffuse(const double* __restrict mask, double* __restrict heat, double* __restrict columns,
             Index width, Index size) {
  for (Index i = width; i < size - width; ++i)
    columns[i] = heat[i - width] + heat[i] + heat[i + width];
  for (Index i = width + 1; i < size - width - 1; ++i)
    heat[i] = mask[i] * (columns[i - 1] + columns[i] + columns[i + 1]);
}

}  // namespace

double flow_error(const Dense<std::int32_t>& labels, std::int32_t label, const Box& box,
                  const float* flows, double* scratch) {
  const Box bordered = {
      {box[kZ], {box[kY].begin - 1, box[kY].end + 1}, {box[kX].begin - 1, box[kX].end + 1}}};
  const Index size = bordered.volume();
  const Index width = bordered[kX].size();
  std::fill_n(scratch, 2 * size, 0);
  const Dense<double> mask = {scratch, bordered};
  double* const heat = scratch + size;
  const auto for_each_pixel = [&](auto visit) {
    for_each_row(box, [&](Index z, Index y) {
      const Point first = {z, y, box[kX].begin};
      const auto [own, in_labels] = std::pair(mask.index_of(first), labels.index_of(first));
      for (Index x = 0; x < box[kX].size(); ++x) {
        if (labels[in_labels + x] == label) visit(own + x, in_labels + x);
      }
    });
  };
  for_each_pixel([&](Index i, Index) { mask[i] = 1 / kNeighbours; });
  const Index centre = centre_of(mask);
  for (Index step = 0; step < 2 * (box[kY].size() + box[kX].size() + 2); ++step) {
    heat[centre] += 1;
    diffuse(mask.data, heat, heat + size, width, size);
  }
  double errors = 0;
  double pixels = 0;
  for_each_pixel([&](Index i, Index k) {
    const double dy = heat[i + width] - heat[i - width];
    const double dx = heat[i + 1] - heat[i - 1];
    const double length = 1e-60 + std::sqrt(dy * dy + dx * dx);
    const auto square = [](double value) { return value * value; };
    errors += square(dy / length - flows[2 * k]) + square(dx / length - flows[2 * k + 1]);
    pixels += 1;
  });
  return errors / pixels;
}

}  // namespace tilewise::objects
