#include "graph/autodiff/gradient.hpp"

namespace tilewise {
namespace {

// The gradients of a layer's fused scale and shift. For a convolution, the scale's is the sum of
// the weights times their gradients, so no pass has to keep the unscaled output.
struct ChannelGradients {
  std::vector<double> scale;
  std::vector<double> shift;
};

ChannelGradients read_sums(const Graph::Node& node, std::span<const float> values) {
  const auto& pool = std::get<GlobalPool>(*node.op);
  const bool has_products = pool.kind == GlobalPool::Kind::sum_of_products;
  const Index channels = node.channels / (has_products ? 2 : 1);
  ChannelGradients sums = {std::vector<double>(channels), std::vector<double>(channels)};
  const Index end = pool.across_batch && !values.empty() ? node.channels : std::ssize(values);
  for (Index first = 0; first < end; first += node.channels) {
    for (Index c = 0; c < channels; ++c) {
      sums.shift[c] += values[first + c];
      if (has_products) sums.scale[c] += values[first + channels + c];
    }
  }
  return sums;
}

double dot(const float* first, const float* second, Index count) {
  double sum = 0;
#pragma omp simd simdlen(8) reduction(+ : sum)
  for (Index k = 0; k < count; ++k) sum += double{first[k]} * second[k];
  return sum;
}

void add_run(const float* from, Interval run, float scale, const ParamRef& origin,
             float* gradient) {
  if (origin.index_of) {
    for (Index k = 0; k < run.size(); ++k)
      gradient[origin.index_of(run.begin + k)] += from[k] * scale;
    return;
  }
#pragma omp simd
  for (Index k = 0; k < run.size(); ++k) gradient[run.begin + k] += from[k] * scale;
}

void accumulate_weight_grads(const LayerGradient& layer, const Convolution& op,
                             const ReadResult& read, const GradientOf& gradient_of,
                             std::vector<double>& by_scale) {
  const std::optional<ParamRef>& origin = layer.param_provenance.weights;
  float* gradient = origin ? gradient_of(origin->parameter).data() : nullptr;
  const bool has_scale = layer.param_provenance.learns_scale();
  const Index in_stride = op.filter_offset(0, 1);
  by_scale.resize(op.out_channels);
  Convolution part = op;
  Index first = 0;
  for (size_t i = 0; i < layer.weight_nodes.size(); first += op.input_channels[i++]) {
    part.input_channels = {op.input_channels[i]};
    const Index ins = op.input_channels[i] / op.groups;
    const Index adjoining = op.transposed ? 1 : ins;
    const Index length = adjoining * volume(op.kernel());
    const std::span<const float> values = read(layer.weight_nodes[i]);
    for (Index out = 0; out < op.out_channels && !values.empty(); ++out) {
      for (Index in = 0; in < ins; in += adjoining) {
        const float* from = &values[part.filter_offset(out, 0) + in * in_stride];
        const Index to = op.filter_offset(out, first) + in * in_stride;
        if (has_scale) by_scale[out] += dot(from, &(*op.weights)[to], length);
        if (origin) add_run(from, {to, to + length}, op.scale[out], *origin, gradient);
      }
    }
  }
}

void add_to(const std::optional<ParamRef>& origin, std::span<const double> values,
            const GradientOf& gradient_of) {
  if (!origin) return;
  const std::span<float> gradient = gradient_of(origin->parameter);
  for (Index c = 0; c < std::ssize(values); ++c)
    gradient[origin->at(c)] += static_cast<float>(values[c]);
}

void accumulate_affine_grads(std::span<const ParamProvenance::Stage> stages,
                             const ChannelGradients& whole, const GradientOf& gradient_of) {
  for (size_t own = 0; own < stages.size(); ++own) {
    ChannelGradients stage = whole;
    for (size_t k = 0; k < stages.size(); ++k) {
      for (size_t c = 0; c < whole.shift.size() && k != own; ++c) {
        stage.scale[c] *= stages[k].scale[c];
        if (k < own) stage.scale[c] += stages[k].shift[c] * whole.shift[c];
        if (k > own) stage.shift[c] *= stages[k].scale[c];
      }
    }
    add_to(stages[own].scale_origin, stage.scale, gradient_of);
    add_to(stages[own].shift_origin, stage.shift, gradient_of);
  }
}

}  // namespace

void accumulate_param_grads(const Graph& graph, const LayerGradient& layer, const ReadResult& read,
                            const GradientOf& gradient_of) {
  ChannelGradients sums;
  if (layer.sums >= 0) sums = read_sums(graph.nodes[layer.sums], read(layer.sums));
  if (layer.convolution)
    accumulate_weight_grads(layer, *layer.convolution, read, gradient_of, sums.scale);
  sums.shift.resize(sums.scale.size());
  accumulate_affine_grads(layer.param_provenance.stages, sums, gradient_of);
  add_to(layer.param_provenance.slopes, sums.scale, gradient_of);
}

}  // namespace tilewise
