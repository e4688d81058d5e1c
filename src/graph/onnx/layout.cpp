#include "graph/onnx/layout.hpp"

#include <numeric>
#include <utility>

namespace tilewise {
namespace {

bool runs_along_channels(const Factor& factor) { return factor.along == Factor::kChannels; }

// Parts of one axis that come together again are one factor. A factor of 1 only tells what a side
// of 1 is.
Side simplified(const Side& side) {
  Side result;
  for (const Factor& factor : side) {
    if (factor.count == 1 && size_of(side) > 1) continue;
    if (!result.empty() && result.back().along == factor.along &&
        result.back().step == factor.count * factor.step) {
      result.back() = {factor.along, result.back().count * factor.count, factor.step};
    } else {
      result.push_back(factor);
    }
  }
  return result;
}

}  // namespace

Index size_of(const Side& side) {
  Index size = 1;
  for (const Factor& factor : side) size *= factor.count;
  return size;
}

bool has_space(const Side& side) {
  return std::ranges::any_of(side, [](const Factor& f) { return f.is_spatial() && f.count > 1; });
}

bool has_channels(const Side& side) {
  return std::ranges::any_of(side,
                             [](const Factor& f) { return runs_along_channels(f) && f.count > 1; });
}

std::optional<int> spatial_axis(const Side& side) {
  if (side.size() != 1 || !side[0].is_spatial() || side[0].step != 1) return std::nullopt;
  return side[0].along;
}

std::vector<int> channels_of(const Side& side) {
  std::vector<int> channels = {0};
  for (const Factor& factor : side) {
    if (!runs_along_channels(factor)) continue;
    std::vector<int> finer;
    finer.reserve(channels.size() * factor.count);
    for (const int first : channels) {
      for (Index i = 0; i < factor.count; ++i)
        finer.push_back(static_cast<int>(first + i * factor.step));
    }
    channels = std::move(finer);
  }
  return channels;
}

Tensor Tensor::of(const Graph& graph, int node, bool channels_last) {
  const Graph::Node& described = graph.nodes[node];
  Tensor tensor{node, {{Factor{}}}};
  for (int a = graph.sweep_axis(); a <= kX; ++a) tensor.sides.push_back({{a, described.extent[a]}});
  tensor.sides.insert(channels_last ? tensor.sides.end() : tensor.sides.begin() + 1,
                      Side{{Factor::kChannels, described.channels}});
  return tensor;
}

std::vector<Index> Tensor::shape() const {
  std::vector<Index> sizes(sides.size());
  std::ranges::transform(sides, sizes.begin(), [](const Side& side) { return size_of(side); });
  return sizes;
}

Side Tensor::joined(std::span<const Index> axes) const {
  Side all;
  for (const Index axis : axes) all.insert(all.end(), sides[axis].begin(), sides[axis].end());
  return simplified(all);
}

std::vector<Index> Tensor::others(std::span<const Index> axes) const {
  std::vector<Index> rest(sides.size());
  std::iota(rest.begin(), rest.end(), 0);
  std::erase_if(rest, [&](Index axis) { return std::ranges::count(axes, axis) > 0; });
  return rest;
}

std::optional<Tensor> Tensor::over(const Graph& graph, int other,
                                   std::optional<Index> channel_axis) const {
  const Graph::Node& described = graph.nodes[other];
  Tensor result{other, sides};
  if (channel_axis) result.sides[*channel_axis] = {{Factor::kChannels, described.channels}};
  for (const int a : kAxes) {
    Factor* outermost = nullptr;
    for (Side& side : result.sides) {
      for (Factor& factor : side) {
        if (factor.along == a && (outermost == nullptr || factor.step > outermost->step))
          outermost = &factor;
      }
    }
    if (outermost == nullptr ? described.extent[a] > 1 : described.extent[a] % outermost->step != 0)
      return std::nullopt;
    if (outermost != nullptr) outermost->count = described.extent[a] / outermost->step;
  }
  return result;
}

void Tensor::number_channels(std::span<const Index> axes) {
  Index step = 1;
  for (auto i = std::ssize(axes) - 1; i >= 0; --i) {
    Side& side = sides[axes[i]];
    for (auto k = std::ssize(side) - 1; k >= 0; --k) {
      if (runs_along_channels(side[k])) side[k].step = std::exchange(step, step * side[k].count);
    }
    side = simplified(side);
  }
}

std::optional<std::vector<Index>> Tensor::places_in(std::span<const Index> other,
                                                    int channels) const {
  std::vector<Index> places(channels);
  Index stride = 1;
  for (Index back = 1; back <= std::ssize(other); ++back) {
    const Index size = other[other.size() - back];
    if (size == 1) continue;
    if (back > dimensions()) return std::nullopt;
    const Side& side = sides[dimensions() - back];
    if (has_space(side) || size_of(side) != size) return std::nullopt;
    for (auto k = std::ssize(side) - 1; k >= 0; stride *= side[k--].count) {
      for (int c = 0; c < channels; ++c) places[c] += c / side[k].step % side[k].count * stride;
    }
  }
  return places;
}

std::variant<Tensor, Misfit> reshape(const Tensor& tensor, std::span<const Index> shape) {
  Side all;
  for (const Side& side : tensor.sides) {
    for (const Factor& factor : side) {
      const bool continues = !all.empty() && all.back().along == factor.along &&
                             all.back().step == factor.count * factor.step;
      if (continues) all.back() = {factor.along, all.back().count * factor.count, factor.step};
      if (!continues) all.push_back(factor);
    }
  }
  const auto misfit = [](const Factor& factor) {
    return Misfit{factor.is_spatial() ? std::optional(factor.along) : std::nullopt};
  };
  Tensor result{tensor.node};
  auto next = all.begin();
  for (Index wanted : shape) {
    Side side;
    if (wanted == 1 && next != all.end() && next->count == 1) side.push_back(*next++);
    while (wanted != 1) {
      if (next == all.end() || wanted < 1) return Misfit{};
      if (wanted % next->count == 0) {
        wanted /= side.emplace_back(*next++).count;
        continue;
      }
      if (next->count % wanted != 0) return misfit(*next);
      next->count /= wanted;
      side.push_back({next->along, std::exchange(wanted, 1), next->step * next->count});
    }
    result.sides.push_back(simplified(side));
  }
  const auto left = std::find_if(next, all.end(), [](const Factor& f) { return f.count > 1; });
  if (left != all.end()) return misfit(*left);
  return result;
}

}  // namespace tilewise
