// oneDNN wants dense tensors, and generates code for each shape. So every thread gathers a block
// of one fixed shape from the rings, with its padding and its joined inputs, convolves it alone
// while it is in the cache, and scatters the result through the bias, residual and rectifier.

#include "backend/cpu/direct_convolution.hpp"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

#include "backend/cpu/phases.hpp"
#include "backend/cpu/row_kernels.hpp"
#include "backend/cpu/speeds.hpp"
#include "core/fail.hpp"
#include "core/grid.hpp"
#include "core/job.hpp"

namespace tilewise::cpu {
namespace {

using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;

constexpr Index kBlockRows = 4;
constexpr Index kBlockBytes = 256 * kKiB;
constexpr Interval kBlockColumns = {16, 256};
constexpr Index kCodeBytes = 256 * kKiB;  // What oneDNN generates and keeps for one primitive.
constexpr Index kCacheLine = 64;
constexpr Index kFloat = sizeof(float);

const dnnl::engine& engine() {
  static const dnnl::engine* const cpu = [] {
    dnnl::set_primitive_cache_capacity(0);  // Primitives must go when their job does.
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  // Our threads share out the blocks, so a primitive must plan for one. This is per thread.
  dnnl_threadpool_interop_set_max_concurrency(1);
  return *cpu;
}

template <class Function>
auto calling_onednn(Function function) {
  try {
    return function();
  } catch (const dnnl::error& error) {
    fail(Fault::input, "oneDNN cannot run one of the model's convolutions: {}", error.what());
  }
}

Box input_box(const Phase& phase, const Box& positions) {
  Box box;
  for (const int a : kAxes) box[a] = phase[a].window.covered_by(positions[a]);
  return box;
}

bool has_taps(const Phase& phase) {
  return std::ranges::none_of(phase, [](const AxisPhase& axis) { return axis.taps.empty(); });
}

// The shapes and sizes that follow from a convolution.
struct Blocking {
  Blocking(const Convolution& convolution, const Extent& extent)
      : op(convolution), phases(phases_of(op)), flat(extent[kZ] == 1 && op.window[kZ].kernel == 1) {
    const Phase& first = phases.front();
    const Index step_pixels = first[kY].window.stride * first[kX].window.stride;
    const Index pixel_bytes = (op.in_channels() * step_pixels + op.out_channels) * kFloat;
    block[kY] = ceil_div(std::min(kBlockRows, extent[kY]), first[kY].period);
    const Index width = ceil_div(extent[kX], first[kX].period);
    const Index most = std::clamp(
        kBlockBytes / pixel_bytes / block[kY] / kBlockColumns.begin * kBlockColumns.begin,
        kBlockColumns.begin, kBlockColumns.end);
    block[kX] = ceil_div(width, ceil_div(width, most));

    for (const Phase& phase : phases) {
      const auto& design = designs.emplace_back(design_for(phase));
      input_bytes = std::max(input_bytes, size_of(design.src_desc()));
      output_bytes = size_of(design.dst_desc());
      scratch_bytes = std::max(scratch_bytes, size_of(design.scratchpad_desc()));
    }
  }

  static Index size_of(const dnnl::memory::desc& desc) {
    return round_up(static_cast<Index>(desc.get_size()), kCacheLine);
  }
  Index worker_bytes() const { return input_bytes + output_bytes + scratch_bytes; }

  // `leading`, then `value(axis)` for each axis that oneDNN is told of.
  template <class Value>
  Dims dims(Dims leading, Value value) const {
    for (int a = flat ? kY : kZ; a <= kX; ++a) leading.push_back(value(a));
    return leading;
  }

  dnnl::memory::desc weights(const Phase& phase, Tag tag) const {
    Dims channels = {op.groups, op.out_channels / op.groups, op.in_channels() / op.groups};
    if (op.groups == 1) channels.erase(channels.begin());
    return {dims(channels, [&](int a) { return phase[a].window.kernel; }),
            dnnl::memory::data_type::f32, tag};
  }

  dnnl::memory::desc plain_weights(const Phase& phase) const {
    if (op.groups == 1) return weights(phase, flat ? Tag::oihw : Tag::oidhw);
    return weights(phase, flat ? Tag::goihw : Tag::goidhw);
  }

  dnnl::convolution_forward::primitive_desc design_for(const Phase& phase) const {
    const auto tensor = [&](Index channels, const Extent& extent) {
      return dnnl::memory::desc(dims({1, channels}, [&](int a) { return extent[a]; }),
                                dnnl::memory::data_type::f32, flat ? Tag::nhwc : Tag::ndhwc);
    };
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
    const Dims no_padding = dims({}, [](int) { return Index{0}; });
    return {engine(),
            dnnl::prop_kind::forward_inference,
            dnnl::algorithm::convolution_direct,
            tensor(op.in_channels(), input_box(phase, Box::of(block)).extent()),
            weights(phase, Tag::any),
            tensor(op.out_channels, block),
            dims({}, [&](int a) { return phase[a].window.stride; }),
            dims({}, [&](int a) { return phase[a].window.dilation - 1; }),
            no_padding,
            no_padding,
            attributes};
  }

  const Convolution& op;
  std::vector<Phase> phases;
  bool flat;
  Extent block{1, 1, 1};  // In positions of a phase.
  std::vector<dnnl::convolution_forward::primitive_desc> designs;
  Index input_bytes = 0;
  Index output_bytes = 0;
  Index scratch_bytes = 0;
};

// A phase's scaled taps, in the order of `Blocking::plain_weights`.
void gather_weights(const Convolution& op, const Phase& phase, float* to) {
  const Extent kernel = op.kernel();
  for (Index out = 0; out < op.out_channels; ++out) {
    for (Index in = 0; in < op.in_channels() / op.groups; ++in) {
      const float* filter = op.filter(out, in);
      for (const Index z : phase[kZ].taps) {
        for (const Index y : phase[kY].taps) {
          for (const Index x : phase[kX].taps) {
            *to++ = filter[(z * kernel[kY] + y) * kernel[kX] + x] * op.scale[out];
          }
        }
      }
    }
  }
}

// The part of a view that a phase makes, addressed by the phase's positions.
View phase_view(const View& view, const Phase& phase, const Box& positions) {
  Point first{};
  View part = view;
  for (const int a : kAxes) {
    first[a] = phase[a].offset + positions[a].begin * phase[a].period;
    part.stride[a] *= phase[a].period;
  }
  part.data = view.at(first[kZ], first[kY], first[kX]);
  part.box = positions;
  return part;
}

class DirectKernel final : public Kernel {
 public:
  DirectKernel(Job& job, const Convolution& op, const Extent& extent)
      : job_(job), op_(op), blocking_(op, extent) {
    for (int worker = 0; worker < job.threads(); ++worker) streams_.emplace_back(engine());
    for (size_t i = 0; i < blocking_.phases.size(); ++i) {
      primitives_.emplace_back(blocking_.designs[i]);
      weights_.push_back(prepare_weights(blocking_.phases[i], blocking_.designs[i].weights_desc()));
    }
  }

  void run(std::span<const View> inputs, const View& output, std::byte* workspace) override {
    Extent cell = blocking_.block;
    for (const int a : kAxes) cell[a] *= blocking_.phases.front()[a].period;
    // Along x, blocks start on the period, so that the phases can share what they gather.
    Point anchor = output.box.origin();
    anchor[kX] -= anchor[kX] % blocking_.phases.front()[kX].period;
    const Grid blocks(output.box, cell, anchor);
    job_.parallel_for(output.batch * blocks.size(), [&](Index i, int worker) {
      Task task = {inputs, output, static_cast<int>(i / blocks.size()), worker,
                   workspace + worker * blocking_.worker_bytes()};
      for (size_t phase = 0; phase < primitives_.size(); ++phase) {
        calling_onednn([&] { run_phase(task, phase, blocks[i % blocks.size()]); });
      }
    });
  }

 private:
  struct Task {
    std::span<const View> inputs;
    const View& output;
    int sample;
    int worker;
    std::byte* space;  // The gathered input, the sums, and oneDNN's scratchpad.
    Box gathered;
  };

  Buffer prepare_weights(const Phase& phase, const dnnl::memory::desc& layout) {
    Buffer prepared = job_.budget().allocate(Blocking::size_of(layout));
    if (!has_taps(phase)) return prepared;
    const dnnl::memory::desc plain_layout = blocking_.plain_weights(phase);
    const Buffer plain = job_.budget().allocate(Blocking::size_of(plain_layout));
    gather_weights(op_, phase, plain.as<float>());
    dnnl::memory from(plain_layout, engine(), plain.data());
    dnnl::memory to(layout, engine(), prepared.data());
    dnnl::reorder(from, to).execute(streams_[0], from, to);
    return prepared;
  }

  void run_phase(Task& task, size_t index, const Box& box) {
    const Phase& phase = blocking_.phases[index];
    Box positions;
    for (const int a : kAxes) positions[a] = phase[a].positions_in(box[a]);
    if (positions.empty()) return;

    const Box block = Box::at(positions.origin(), blocking_.block);
    const View sums =
        View::dense(task.space + blocking_.input_bytes, DType::f32, op_.out_channels, block);
    if (has_taps(phase)) {
      gather_input(task, input_box(phase, block));
      convolve(task, index);
    } else {
      std::memset(sums.data, 0, blocking_.output_bytes);
    }

    const auto part_of = [&](const View& view) {
      return phase_view(view.sample(task.sample), phase, positions);
    };
    const View out = part_of(task.output);
    const View residual = op_.residual ? part_of(task.inputs.back()) : View{};
    for_each_row(positions, [&](Index z, Index y) {
      const auto row = [&](const View& view) { return Row::of(view, z, y, positions[kX]); };
      finish_convolution(op_, row(sums), op_.residual ? row(residual) : Row{}, row(out));
    });
  }

  void gather_input(Task& task, const Box& box) const {
    if (std::exchange(task.gathered, box) == box) return;
    const View gathered = View::dense(task.space, DType::f32, op_.in_channels(), box);
    const auto parts = task.inputs.first(op_.input_channels.size());
    if (!parts.front().box.contains(box)) std::memset(gathered.data, 0, gathered.batch_stride);
    int first = 0;
    for (const View& part : parts) {
      copy_pixels(part.sample(task.sample), gathered.channel_range(first, part.channels));
      first += part.channels;
    }
  }

  void convolve(const Task& task, size_t index) const {
    const auto& design = blocking_.designs[index];
    const auto wrap = [](const dnnl::memory::desc& desc, std::byte* data) {
      return dnnl::memory(desc, engine(), data);
    };
    std::byte* sums = task.space + blocking_.input_bytes;
    primitives_[index].execute(
        streams_[task.worker],
        {{DNNL_ARG_SRC, wrap(design.src_desc(), task.space)},
         {DNNL_ARG_WEIGHTS, wrap(design.weights_desc(), weights_[index].data())},
         {DNNL_ARG_DST, wrap(design.dst_desc(), sums)},
         {DNNL_ARG_SCRATCHPAD, wrap(design.scratchpad_desc(), sums + blocking_.output_bytes)}});
  }

  Job& job_;
  const Convolution& op_;
  Blocking blocking_;
  std::vector<dnnl::stream> streams_;  // One a worker. With no pool, a stream runs on its caller.
  std::vector<dnnl::convolution_forward> primitives_;
  std::vector<Buffer> weights_;
};

}  // namespace

Method direct_method(const Convolution& op, const Extent& extent, int threads) {
  const Blocking blocking = calling_onednn([&] { return Blocking(op, extent); });
  Method method;
  for (const auto& design : blocking.designs) {
    method.prepared_bytes += Blocking::size_of(design.weights_desc()) + kCodeBytes;
  }
  // Weights are prepared from a plain copy, before the workspace is allocated.
  const Index weight_bytes = std::ssize(*op.weights) * kFloat;
  method.workspace_bytes =
      std::max(threads * blocking.worker_bytes(), round_up(weight_bytes, kCacheLine));
  const auto products =
      static_cast<double>(op.weights->size()) / static_cast<double>(blocking.phases.size());
  const auto moved = static_cast<double>((op.in_channels() + op.out_channels) * kFloat);
  method.seconds_per_pixel =
      (products / kMultiplyAddsPerSecond + moved / kBytesPerSecond) / threads;
  method.seconds_per_call = kSecondsPerCall + static_cast<double>(weight_bytes) / kBytesPerSecond;
  return method;
}

std::unique_ptr<Kernel> prepare_direct(Job& job, const Convolution& op, const Extent& extent) {
  return calling_onednn([&] { return std::make_unique<DirectKernel>(job, op, extent); });
}

}  // namespace tilewise::cpu
