#include "backend/cuda/layers/cudnn/operands.hpp"

namespace tilewise::cuda {
namespace {

class ForwardLayer {
 public:
  ForwardLayer(Queue& queue, const Convolution& op, const Format& format, Constants& constants)
      : queue_(&queue), format_(format), terms_(queue, op, format.filters(), constants) {
    const int channels = format.padded(op.out_channels);
    const Pointer bias = constants.put(op.bias);
    const Index bytes = round_up(channels * size_of(format.dtype), kOperandAlignment);
    bias_ = constants.allocate<std::byte>(bytes).address;
    zeros_ = constants.allocate<std::byte>(bytes).address;
    if (constants.is_counting()) return;
    queue.clear(zeros_, bytes);
    const Box pixel = Box::of({1, 1, 1});
    pack_unless_same(queue,
                     View::dense(as_pointer(bias.address), DType::f32, op.out_channels, pixel),
                     View::dense(as_pointer(bias_), format.dtype, channels, pixel));
  }

  void operator()(Inputs inputs, const View& out, const Workspace& workspace) const {
    for (const ConvTerms::Call& call : terms_.calls(inputs, out)) run(call, workspace);
  }

 private:
  void run(ConvTerms::Call call, const Workspace& workspace) const {
    call.in = call.in.crop(covered_by(call.window, call.out.box));
    if (call.in.box.empty()) return finish({}, call.out, call.epilogue);
    if (Tensor& addend = call.epilogue.addend; addend.data != 0) {
      addend.data = addend.address({0, call.out.box.origin(), 0});
      addend.box = call.out.box;
    }
    for (const bool fuses : {true, false}) {
      for (const bool packs : {false, true}) {
        if (try_to_run(call, fuses, packs, workspace)) return;
      }
    }
    halve(call.in, call.out, [&](const View& in, const View& out, Index first_sample) {
      ConvTerms::Call half = {in, out, call.window, call.filters, call.epilogue};
      half.epilogue.addend.data += first_sample * half.epilogue.addend.batch_stride;
      run(half, workspace);
    });
  }

  bool try_to_run(const ConvTerms::Call& call, bool fuses, bool packs, Workspace workspace) const {
    const auto& [in, out, window, filters, epilogue] = call;
    if (!packs && !format_.takes_in_place(in)) return false;
    const bool can_add =
        epilogue.addend.data == 0 || format_.takes_in_place(epilogue.addend, out.batch);
    if (fuses && !(can_add && format_.takes_in_place(out))) return false;
    const View x =
        packs ? workspace.take(format_, in.channels, covered_by(window, out.box), out.batch) : in;
    const View y = fuses ? out : workspace.take(format_, out.channels, out.box, out.batch);
    if (workspace.bytes < 0) return false;

    CudnnGraph graph = graph_of(window, x, filters, y);
    graph.tensor_cores = format_.tensor_cores(packs && !fuses);
    CudnnOperands operands = {.x = address_of(x.data),
                              .w = filters.data,
                              .y = address_of(y.data),
                              .workspace = workspace.next,
                              .workspace_bytes = workspace.bytes};
    const kernel::Epilogue rest = fuses ? fuse(epilogue, out, graph, operands) : epilogue;
    const auto prepare = [&] { pack_unless_same(*queue_, in, x); };
    if (!cuda::try_to_run(*queue_, graph, operands, prepare)) return false;
    if (!fuses || rest.activates || rest.relu_clip != ReluClip{}) finish(Tensor::of(y), out, rest);
    return true;
  }

  // Moves what cuDNN's precompiled engines can do into the graph, and returns the rest.
  kernel::Epilogue fuse(kernel::Epilogue epilogue, const View& out, CudnnGraph& graph,
                        CudnnOperands& operands) const {
    if (const Tensor addend = std::exchange(epilogue.addend, {}); addend.data != 0) {
      operands.addend = addend.data;
      graph.addend = spec_of(addend, out.batch, graph.strides.size() == std::size(kAxes));
    }
    const bool has_bias = std::exchange(epilogue.bias, {}).address != 0;
    graph.has_bias = has_bias || graph.addend;
    if (graph.has_bias) operands.bias = has_bias ? bias_ : zeros_;
    // An engine need not keep a NaN, which in float32 must reach the output.
    graph.has_relu = format_.uses_tensor_cores && epilogue.relu_clip == ReluClip{.low = 0};
    if (graph.has_relu) epilogue.relu_clip = {};
    return epilogue;
  }

  void finish(const Tensor& sums, const View& out, const kernel::Epilogue& epilogue) const {
    queue_->launch(Domain::of(out), kernel::ApplyEpilogue{sums, Tensor::of(out), epilogue});
  }

  Queue* queue_;
  Format format_;
  ConvTerms terms_;
  Address bias_;  // It and the zeros have the operands' type.
  Address zeros_;
};

}  // namespace

CudnnLayer forward_layer(Queue& queue, const Convolution& op, const Format& format,
                         Constants& constants) {
  return ForwardLayer(queue, op, format, constants);
}

}  // namespace tilewise::cuda
