#include "model/onnx/lowering/layout.hpp"

#include <numeric>
#include <ranges>
#include <utility>

namespace tilewise {
namespace {

bool runs_along_channels(const SubAxis& factor) { return factor.along == SubAxis::kChannels; }

// Appends a sub-axis to a dimension, or merges it with the last if it continues that one.
void append_sub_axis(Dim& dim, const SubAxis& factor) {
  if (dim.empty() || dim.back().along != factor.along ||
      dim.back().stride != factor.count * factor.stride)
    return dim.push_back(factor);
  dim.back() = {factor.along, dim.back().count * factor.count, factor.stride};
}

// A sub-axis of length 1 is kept only in a dimension of length 1, where it tells which axis that
// is.
Dim simplified(const Dim& dim) {
  Dim result;
  for (const SubAxis& factor : dim) {
    if (factor.count != 1 || size_of(dim) <= 1) append_sub_axis(result, factor);
  }
  return result;
}

}  // namespace

Index size_of(const Dim& dim) {
  Index size = 1;
  for (const SubAxis& factor : dim) size *= factor.count;
  return size;
}

bool has_space(const Dim& dim) {
  return std::ranges::any_of(dim, [](const SubAxis& f) { return f.is_spatial() && f.count > 1; });
}

bool has_channels(const Dim& dim) {
  return std::ranges::any_of(
      dim, [](const SubAxis& f) { return runs_along_channels(f) && f.count > 1; });
}

std::optional<int> spatial_axis(const Dim& dim) {
  if (dim.size() != 1 || !dim[0].is_spatial() || dim[0].stride != 1) return std::nullopt;
  return dim[0].along;
}

std::vector<int> channels_of(const Dim& dim) {
  std::vector<int> channels = {0};
  for (const SubAxis& factor : dim) {
    if (!runs_along_channels(factor)) continue;
    std::vector<int> finer;
    finer.reserve(channels.size() * factor.count);
    for (const int first : channels) {
      for (Index i = 0; i < factor.count; ++i)
        finer.push_back(static_cast<int>(first + i * factor.stride));
    }
    channels = std::move(finer);
  }
  return channels;
}

Tensor Tensor::of(const Graph& graph, int node, bool channels_last) {
  const Graph::Node& described = graph.nodes[node];
  Tensor tensor{node, {{SubAxis{}}}};
  for (int a = graph.sweep_axis(); a <= kX; ++a) tensor.dims.push_back({{a, described.extent[a]}});
  tensor.dims.insert(channels_last ? tensor.dims.end() : tensor.dims.begin() + 1,
                     Dim{{SubAxis::kChannels, described.channels}});
  return tensor;
}

std::vector<Index> Tensor::shape() const {
  std::vector<Index> sizes(dims.size());
  std::ranges::transform(dims, sizes.begin(), [](const Dim& dim) { return size_of(dim); });
  return sizes;
}

Dim Tensor::flattened(std::span<const Index> axes) const {
  Dim all;
  for (const Index axis : axes) all.insert(all.end(), dims[axis].begin(), dims[axis].end());
  return simplified(all);
}

std::vector<Index> Tensor::other_axes(std::span<const Index> axes) const {
  std::vector<Index> rest(dims.size());
  std::iota(rest.begin(), rest.end(), 0);
  std::erase_if(rest, [&](Index axis) { return std::ranges::count(axes, axis) > 0; });
  return rest;
}

std::optional<Tensor> Tensor::over(const Graph& graph, int other,
                                   std::optional<Index> channel_axis) const {
  const Graph::Node& described = graph.nodes[other];
  Tensor result{other, dims};
  if (channel_axis) result.dims[*channel_axis] = {{SubAxis::kChannels, described.channels}};
  for (const int a : kAxes) {
    SubAxis* outermost = nullptr;
    for (Dim& dim : result.dims) {
      for (SubAxis& factor : dim) {
        if (factor.along == a && (outermost == nullptr || factor.stride > outermost->stride))
          outermost = &factor;
      }
    }
    if (outermost == nullptr ? described.extent[a] > 1
                             : described.extent[a] % outermost->stride != 0)
      return std::nullopt;
    if (outermost != nullptr) outermost->count = described.extent[a] / outermost->stride;
  }
  return result;
}

void Tensor::number_channels(std::span<const Index> axes) {
  Index stride = 1;
  for (auto i = std::ssize(axes) - 1; i >= 0; --i) {
    Dim& dim = dims[axes[i]];
    for (auto k = std::ssize(dim) - 1; k >= 0; --k) {
      if (runs_along_channels(dim[k])) dim[k].stride = std::exchange(stride, stride * dim[k].count);
    }
    dim = simplified(dim);
  }
}

std::optional<std::vector<Index>> Tensor::broadcast_indices(std::span<const Index> other,
                                                            int channels) const {
  std::vector<Index> places(channels);
  Index stride = 1;
  for (Index back = 1; back <= std::ssize(other); ++back) {
    const Index size = other[other.size() - back];
    if (size == 1) continue;
    if (back > rank()) return std::nullopt;
    const Dim& dim = dims[rank() - back];
    if (has_space(dim) || size_of(dim) != size) return std::nullopt;
    for (auto k = std::ssize(dim) - 1; k >= 0; stride *= dim[k--].count) {
      for (int c = 0; c < channels; ++c) places[c] += c / dim[k].stride % dim[k].count * stride;
    }
  }
  return places;
}

std::variant<Tensor, ReshapeError> reshape(const Tensor& tensor, std::span<const Index> shape) {
  Dim all;
  for (const SubAxis& factor : tensor.dims | std::views::join) append_sub_axis(all, factor);
  const auto misfit = [](const SubAxis& factor) {
    return ReshapeError{factor.is_spatial() ? std::optional(factor.along) : std::nullopt};
  };
  Tensor result{tensor.node};
  auto next = all.begin();
  for (Index wanted : shape) {
    Dim dim;
    if (wanted == 1 && next != all.end() && next->count == 1) dim.push_back(*next++);
    while (wanted != 1) {
      if (next == all.end() || wanted < 1) return ReshapeError{};
      if (wanted % next->count == 0) {
        wanted /= dim.emplace_back(*next++).count;
        continue;
      }
      if (next->count % wanted != 0) return misfit(*next);
      next->count /= wanted;
      dim.push_back({next->along, std::exchange(wanted, 1), next->stride * next->count});
    }
    result.dims.push_back(simplified(dim));
  }
  const auto left = std::find_if(next, all.end(), [](const SubAxis& f) { return f.count > 1; });
  if (left != all.end()) return misfit(*left);
  return result;
}

}  // namespace tilewise
