#include "backend/cuda/layers/cudnn/operands.hpp"

namespace tilewise::cuda {
namespace {

class GradientLayer {
 public:
  GradientLayer(Queue& queue, const ConvBackwardWeights& op, const Format& format)
      : queue_(&queue), op_(&op), format_(format) {}

  void operator()(Inputs inputs, const View& out, const Workspace& workspace) const {
    run(inputs[1], inputs[0], filters_in(out, *op_), workspace);
  }

 private:
  void run(const View& all, const View& y, const Tensor& total, const Workspace& workspace) const {
    const View x = all.crop(covered_by(op_->window, y.box));
    if (x.box.empty() || try_to_run(x, y, total, false, workspace) ||
        try_to_run(x, y, total, true, workspace))
      return;
    halve(x, y, [&](const View& x_half, const View& y_half, Index) {
      run(x_half, y_half, total, workspace);
    });
  }

  // It packs an operand that does not suit cuDNN, or with `packs`, both.
  bool try_to_run(const View& given_x, const View& given_y, const Tensor& total, bool packs,
                  Workspace workspace) const {
    const Index bytes = format_.filters().bytes(given_y.channels, op_->kernel(), total.channels);
    const Tensor part =
        format_.filters().tensor_at(workspace.take(round_up(bytes, kOperandAlignment)),
                                    given_y.channels, op_->kernel(), total.channels);
    const auto operand = [&](const View& view, const Box& box) {
      const bool stays = !packs && format_.takes_in_place(view);
      return stays ? view : workspace.take(format_, view.channels, box, view.batch);
    };
    const View x = operand(given_x, covered_by(op_->window, given_y.box));
    const View y = operand(given_y, given_y.box);
    if (workspace.bytes < 0) return false;

    CudnnGraph graph = graph_of(op_->window, x, part, y);
    graph.is_weight_gradient = true;
    graph.tensor_cores = format_.tensor_cores(packs);
    const CudnnOperands operands = {.x = address_of(x.data),
                                    .w = part.data,
                                    .y = address_of(y.data),
                                    .workspace = workspace.next,
                                    .workspace_bytes = workspace.bytes};
    const auto prepare = [&] {
      pack_unless_same(*queue_, given_x, x);
      pack_unless_same(*queue_, given_y, y);
    };
    if (!cuda::try_to_run(*queue_, graph, operands, prepare)) return false;
    queue_->launch({{0, given_y.channels}, total.box, total.channels},
                   kernel::AddFilters{part, total});
    return true;
  }

  Queue* queue_;
  const ConvBackwardWeights* op_;
  Format format_;
};

}  // namespace

CudnnLayer weight_gradient_layer(Queue& queue, const ConvBackwardWeights& op,
                                 const Format& format) {
  return GradientLayer(queue, op, format);
}

}  // namespace tilewise::cuda
