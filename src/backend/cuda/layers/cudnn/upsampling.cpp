// The phases of a transposed convolution interleave, so cuDNN cannot write one in place. But if the
// windows abut, as a U-Net's 2 x 2 ones do, the same memory is the dense output of a plain
// convolution. Each input row is a sample of height 1. The kernel is 2 x 1 and has a row of padding
// on either side, so each output row has a tap of its own. Two neighbouring output pixels are one,
// with twice the channels. This doubles the multiplications, and moves a third of the bytes.

#include "backend/cuda/layers/cudnn/operands.hpp"

namespace tilewise::cuda {
namespace {

Convolution by_rows(const Convolution& op, bool has_weights) {
  const Index high = op.window[kY].kernel;
  const Index wide = op.window[kX].kernel;
  Convolution plain = {
      .window = {SlidingWindow{}, {.kernel = high, .pad_begin = high - 1}, SlidingWindow{}},
      .input_channels = op.input_channels,
      .out_channels = static_cast<int>(wide * op.out_channels),
      .relu_clip = op.relu_clip,
      .activation = op.activation};
  std::vector<float> weights;
  for (Index x = 0; x < wide; ++x) {
    plain.scale.insert(plain.scale.end(), op.scale.begin(), op.scale.end());
    plain.bias.insert(plain.bias.end(), op.bias.begin(), op.bias.end());
    for (Index i = 0; has_weights && i < Index{op.out_channels} * op.in_channels(); ++i) {
      const float* filter = op.filter(i / op.in_channels(), i % op.in_channels());
      for (Index y = high - 1; y >= 0; --y) weights.push_back(filter[y * wide + x]);
    }
  }
  plain.weights = std::move(weights);
  return plain;
}

// Whether each plane and sample follows the last, as its rows do each other.
bool has_even_rows(const View& view) {
  const Index plane = view.box[kY].size() * view.stride[kY];
  return (view.box[kZ].size() == 1 || view.stride[kZ] == plane) &&
         (view.batch == 1 || view.batch_stride == view.box[kZ].size() * plane);
}

class UpsamplingLayer {
 public:
  UpsamplingLayer(Queue& queue, const Convolution& op, const Format& format, Constants& constants)
      : high_(op.window[kY].kernel),
        wide_(op.window[kX].kernel),
        plain_(std::make_shared<Convolution>(by_rows(op, !constants.is_counting()))),
        by_rows_(forward_layer(queue, *plain_, format, constants)),
        by_phases_(forward_layer(queue, op, format, constants)) {
    plain_->weights = {};
  }

  void operator()(Inputs inputs, const View& out, const Workspace& workspace) const {
    const Interval rows = out.box[kY];
    const Index first = std::min(round_up(rows.begin, high_), rows.end);
    const Index last = std::max(rows.end / high_ * high_, first);
    for (const Interval part : {Interval{rows.begin, first}, {first, last}, {last, rows.end}}) {
      if (!part.empty()) run(inputs, out.crop(out.box.with(kY, part)), workspace);
    }
  }

 private:
  // The rows are those of whole windows, or lie within one.
  void run(Inputs inputs, const View& out, const Workspace& workspace) const {
    const auto [planes, rows, columns] = std::array{out.box[kZ], out.box[kY], out.box[kX]};
    const Interval windows = {columns.begin / wide_, columns.end / wide_};
    const View in =
        inputs[0].crop({{planes, {rows.begin / high_, ceil_div(rows.end, high_)}, windows}});
    if (columns.begin % wide_ != 0 || columns.end % wide_ != 0 || !out.has_dense_rows() ||
        !has_even_rows(in) || !has_even_rows(out))
      return by_phases_(inputs, out, workspace);
    const Index top = rows.begin % high_;
    const auto as_samples = [&](View view, Interval own_rows) {
      view.batch = static_cast<int>(in.batch * planes.size() * in.box[kY].size());
      view.batch_stride = own_rows.size() * view.stride[kY];
      view.box = {{Interval{0, 1}, own_rows, windows}};
      return view;
    };
    const View x = as_samples(in, {0, 1});
    View y = as_samples(out, {top, top + std::min(rows.size(), high_)});
    y.channels = plain_->out_channels;
    y.stride[kX] *= wide_;
    by_rows_({&x, 1}, y, workspace);
  }

  Index high_;
  Index wide_;
  std::shared_ptr<Convolution> plain_;
  CudnnLayer by_rows_;
  CudnnLayer by_phases_;
};

}  // namespace

bool is_upsampling(const Layer& layer, const Format& format) {
  const auto* op = std::get_if<Convolution>(&layer.op);
  return op != nullptr && op->transposed && has_one_tap_per_output(layer) &&
         op->window[kZ].kernel == 1 && op->input_channels.size() == 1 && !op->residual &&
         format.uses_tensor_cores && format.suits(dtype_of(layer, layer.inputs), op->out_channels);
}

CudnnLayer upsampling_layer(Queue& queue, const Convolution& op, const Format& format,
                            Constants& constants) {
  return UpsamplingLayer(queue, op, format, constants);
}

}  // namespace tilewise::cuda
