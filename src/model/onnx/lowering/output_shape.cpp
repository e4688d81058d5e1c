#include "model/onnx/lowering/output_shape.hpp"

#include <bit>

#include "base/error.hpp"
#include "model/onnx/any_tensor.hpp"

namespace tilewise {
namespace {

// A size that is no whole multiple or part of the input's comes of a stride that rounds, or else of
// convolutions without padding.
OutputShape with_sides(std::span<const Index> sides, const Extent& input, bool channels_last) {
  OutputShape shape = {.channels_last = channels_last};
  std::ranges::copy(sides, shape.extent.end() - std::ssize(sides));
  for (const int a : kAxes) {
    const Index size = shape.extent[a];
    shape.stride[a] = static_cast<double>(input[a]) / static_cast<double>(size);
    if (size > input[a] || input[a] % size == 0) continue;
    auto stride = static_cast<Index>(std::bit_floor(static_cast<size_t>(input[a] / size)));
    if (ceil_div(input[a], 2 * stride) == size) stride *= 2;
    shape.stride[a] = static_cast<double>(stride);
    const Index offset = (input[a] / stride - size) / 2 * stride;
    shape.offset[a] = static_cast<double>(offset);
  }
  return shape;
}

// Networks treat the axes alike, but for that of depth.
int axes_alike(const OutputShape& shape, int rank) {
  if (volume(shape.extent) == 1) return rank;
  int count = 1;
  while (count < rank && shape.stride[kX - count] == shape.stride[kX] &&
         shape.offset[kX - count] == shape.offset[kX])
    ++count;
  return count;
}

// A transformer has a token for each patch, and perhaps a few of its own.
bool holds_tokens(Index count, Index width, int rank, const Extent& input) {
  constexpr Index kLargestPatch = 32;
  constexpr Index kMostOwnTokens = 9;
  constexpr Index kFewestPatches = 9;
  constexpr Index kWidthMultiple = 8;
  for (Index patch = 2; patch <= kLargestPatch && width % kWidthMultiple == 0; ++patch) {
    Index patches = 1;
    for (const Index side : std::span(input).last(rank)) patches *= side / patch;
    if (patches >= kFewestPatches && count >= patches && count - patches <= kMostOwnTokens)
      return true;
  }
  return false;
}

void check_is_embedding(std::span<const Index> shape, int rank, const Extent& input) {
  std::vector<Index> sides;
  std::ranges::copy_if(shape, std::back_inserter(sides), [](Index side) { return side != 1; });
  if (sides.size() < 2 || (sides.size() == 2 && holds_tokens(sides[0], sides[1], rank, input)))
    return;
  throw InputError(
      "the model's output of {} is neither a map nor an embedding, and looks like a detector's "
      "boxes",
      join(shape, " x "))
      .with_hint("use detect, or choose another output with {}", option("output"));
}

}  // namespace

OutputShape OutputShape::guess(std::span<const Index> shape, int rank, const Extent& input,
                               bool channels_last) {
  const Index size = element_count(shape);
  OutputShape result = {.stride = to_triple(input)};
  if (size > 0 && std::ssize(shape) == rank + 1) {
    const auto read = [&](bool last) {
      return with_sides(shape.subspan(last ? 0 : 1, rank), input, last);
    };
    const bool turned =
        axes_alike(read(!channels_last), rank) > axes_alike(read(channels_last), rank);
    result = read(channels_last != turned);
  } else if (size > 0 && std::ssize(shape) == rank) {
    const OutputShape map = with_sides(shape, input, false);
    if (axes_alike(map, rank) == rank) result = map;
  }
  if (volume(result.extent) == 1) check_is_embedding(shape, rank, input);
  result.channels = size / volume(result.extent);
  return result;
}

}  // namespace tilewise
