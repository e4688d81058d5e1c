#include "backend/cuda/layers/cudnn/operands.hpp"

#include <bit>

#include "base/error.hpp"

namespace tilewise::cuda {

Box covered_by(const Window& window, const Box& out) {
  return {{window[kZ].covered_by(out[kZ]), window[kY].covered_by(out[kY]),
           window[kX].covered_by(out[kX])}};
}

CudnnGraph::TensorSpec spec_of(const Tensor& tensor, Index samples, bool has_depth) {
  const auto [deep, high, wide] = tensor.box.extent();
  const Index row = wide * tensor.channels;
  const Index alignment = Index{1} << std::countr_zero(tensor.data | kVectorAlignment);
  if (!has_depth)
    return {tensor.dtype,
            {samples * deep, tensor.channels, high, wide},
            {high * row, 1, row, tensor.channels},
            alignment};
  return {tensor.dtype,
          {samples, tensor.channels, deep, high, wide},
          {deep * high * row, 1, high * row, row, tensor.channels},
          alignment};
}

CudnnGraph graph_of(const Window& window, const View& x, const Tensor& w, const View& y) {
  const bool has_depth =
      window[kZ].span() > 1 || window[kZ].stride > 1 || x.box[kZ].size() != y.box[kZ].size();
  CudnnGraph graph = {.x = spec_of(Tensor::of(x), x.batch, has_depth),
                      .w = spec_of(w, y.channels, has_depth),
                      .y = spec_of(Tensor::of(y), y.batch, has_depth)};
  for (int a = has_depth ? kZ : kY; a <= kX; ++a) {
    const Interval covered = window[a].covered_by(y.box[a]);
    const Index before = x.box[a].begin - covered.begin;
    const Index after = covered.end - x.box[a].end;
    graph.pad_begin.push_back(before);
    // More engines take symmetric padding, and less than a stride more of it adds no output.
    graph.pad_end.push_back(Interval{after, after + window[a].stride}.contains(before) ? before
                                                                                       : after);
    graph.strides.push_back(window[a].stride);
    graph.dilations.push_back(window[a].dilation);
  }
  return graph;
}

void pack_unless_same(const Queue& queue, const View& from, const View& to) {
  if (from.data != to.data)
    queue.launch(Domain::of(to), kernel::CopyVectors{Tensor::of(from), Tensor::of(to)});
}

void halve(const View& x, const View& y,
           const std::function<void(const View&, const View&, Index)>& run) {
  if (y.batch > 1) {
    for (const Interval half : {Interval{0, y.batch / 2}, {y.batch / 2, y.batch}})
      run(x.sample_range(half), y.sample_range(half), half.begin);
    return;
  }
  const auto axis = std::ranges::find_if(kAxes, [&](int a) { return y.box[a].size() > 1; });
  if (axis == std::end(kAxes))
    throw SystemError(option("device", "cuda"),
                      "cuDNN has no engine for a convolution that it listed one for")
        .with_hint("try another version of cuDNN, or use {}", option("device", "cpu"));
  const Interval all = y.box[*axis];
  const Index middle = all.begin + all.size() / 2;
  for (const Interval half : {Interval{all.begin, middle}, {middle, all.end}})
    run(x, y.crop(y.box.with(*axis, half)), 0);
}

}  // namespace tilewise::cuda
