#include "backend/cuda/cuda_device.hpp"
#include "backend/cuda/staging_stream.hpp"
#include "backend/cuda/warp_footprint.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"

namespace tilewise::cuda {
namespace {

// Calls `run` with parts of the output that each fit in a staging buffer. `room` gives a part's
// bytes.
template <class Room, class Run>
void in_transfers(const View& out, Room room, Run run) {
  if (out.box.empty()) return;
  if (room(out) <= StagingStream::kBytes) return run(out);
  if (out.box.volume() == 1) {
    throw UsageError(option("device", "cuda"), "the filter's footprint for one pixel exceeds {}",
                     format_bytes(StagingStream::kBytes))
        .with_hint("shrink in several steps, or use {}", option("device", "cpu"));
  }
  for (const Box& half : halves(out.box)) in_transfers(out.crop(half), room, run);
}

Index room_for_floats(int channels, const Box& box) {
  return StagingStream::bytes_for(box.volume() * channels * Index{sizeof(float)});
}

std::vector<kernel::FlatWarpStage> flattened(std::span<const WarpStage> stages,
                                             StagingStream& staging) {
  using Kind = kernel::FlatWarpStage::Kind;
  std::vector<kernel::FlatWarpStage> flat;
  for (const WarpStage& stage : stages) {
    if (const auto* map = std::get_if<Affine>(&stage)) flat.push_back({.map = *map});
    if (const auto* elastic = std::get_if<Elastic>(&stage))
      flat.push_back({.kind = Kind::elastic, .elastic = *elastic});
    if (const auto* border_clamp = std::get_if<BorderClamp>(&stage)) {
      flat.push_back({.kind = Kind::border_clamp,
                      .extent = to_triple(border_clamp->extent),
                      .border = border_clamp->border,
                      .fill = staging.put<std::byte>(border_clamp->fill)});
    }
  }
  return flat;
}

// Launches one Recolour operation.
class ColourLauncher {
 public:
  ColourLauncher(StagingStream& staging, const Recolour& operation, DType before, const Tensor& in,
                 const Tensor& out)
      : staging_stream_(staging), operation_(operation), before_(before), in_(in), out_(out) {}

  void operator()(const colour::Rescale& op) const {
    std::vector<colour::Line> lines(operation_.colours);
    for (int c = 0; c < operation_.colours; ++c) lines[c] = colour::Line::of(op, c);
    launch(kernel::ByRescale{staging_stream_.put<colour::Line>(lines)});
  }
  void operator()(const colour::Gamma& op) const {
    launch(kernel::ByPower{static_cast<float>(op.exponent),
                           static_cast<float>(white_of(operation_.dtype))});
  }
  void operator()(const colour::Mix& op) const {
    launch(kernel::ByMatrix{colour::Matrix::of(op.map)}, 3);
  }
  void operator()(const colour::Hue& op) const { launch(kernel::ByHue{colour::sixths_of(op)}, 3); }
  void operator()(const colour::Restain& op) const {
    launch(kernel::ByStains{colour::Stains::of(op, operation_.dtype)}, 3);
  }
  void operator()(const colour::Noise& op) const { launch(kernel::ByNoise{op}); }
  void operator()(const colour::Select& op) const {
    launch(kernel::BySelect{staging_stream_.put<int>(op.channels)}, operation_.channels);
  }
  void operator()(const colour::ArgMax& /*op*/) const { launch(kernel::ByArgMax{in_.channels}, 1); }
  void operator()(const colour::Threshold& op) const {
    launch(kernel::ByThreshold{static_cast<float>(op.threshold)});
  }

  void operator()(const colour::Compare& /*op*/) const { ensure(false, "comparisons are exact"); }

  void rescale_integers() const {
    const auto& op = std::get<colour::Rescale>(operation_.op);
    staging_stream_.launch(
        domain(),
        kernel::RescaleIntegers{in_, out_, operation_.colours, staging_stream_.put<double>(op.zero),
                                staging_stream_.put<double>(op.factor)});
  }

 private:
  Domain domain() const { return {{0, 1}, out_.box, operation_.channels}; }

  template <class Change>
  void launch(const Change& change, std::optional<int> colours = {}) const {
    const bool rounds_first = before_ != operation_.dtype && before_ != DType::f32;
    staging_stream_.launch(
        domain(),
        kernel::ColourOp<Change>{in_, out_, colours.value_or(operation_.colours), rounds_first,
                                 colour::Range::of(operation_.dtype), change});
  }

  StagingStream& staging_stream_;
  const Recolour& operation_;
  DType before_;
  const Tensor& in_;
  const Tensor& out_;
};

}  // namespace

void copy_sync(const Gpu& gpu, const View& from, const View& to) {
  const View source = from.crop(to.box);
  const View target = to.crop(from.box);
  if (target.box.empty()) return;
  if (StagingStream::bytes_for(source) + StagingStream::bytes_for(target) <=
      StagingStream::kBytes) {
    StagingStream staging(gpu);
    const View& on_gpu = source.space == MemorySpace::device ? source : target;
    if (source.space != target.space && source.dtype == target.dtype &&
        Tensor::of(on_gpu).is_dense(on_gpu.batch)) {
      staging.transfer(source, target);
    } else {
      launch_copy(staging, Domain::of(target), staging.put(source), staging.target(target));
    }
    return staging.finish();
  }
  if (target.batch > 1) {
    for (int n = 0; n < target.batch; ++n) copy_sync(gpu, source.sample(n), target.sample(n));
  } else if (target.box.volume() > 1) {
    for (const Box& half : halves(target.box)) copy_sync(gpu, source, target.crop(half));
  } else {  // A weight gradient is stored as one pixel.
    const int half = target.channels / 2;
    for (const auto& [first, count] : {std::pair{0, half}, {half, target.channels - half}})
      copy_sync(gpu, source.channel_range(first, count), target.channel_range(first, count));
  }
}

void fill(const Gpu& gpu, const View& out, const Pixel& pixel) {
  StagingStream staging(gpu);
  Tensor everywhere = Tensor::of(out);
  everywhere.data = staging.put<std::byte>(pixel).address;
  everywhere.stride = {};
  everywhere.batch_stride = 0;
  staging.launch(Domain::of(out), kernel::Copy{everywhere, Tensor::of(out)});
  staging.finish();
}

bool has_nan(const Gpu& gpu, const View& pixels) {
  std::vector<float> flags(pixels.channels);
  const View flag = View::dense(flags.data(), DType::f32, pixels.channels, Box::of({1, 1, 1}));
  const auto room = [&](const View& part) {
    return StagingStream::bytes_for(part) + 2 * StagingStream::bytes_for(flag);
  };
  in_transfers(pixels, room, [&](const View& part) {
    StagingStream staging(gpu);
    Tensor found = staging.target(flag);
    staging.launch(Domain::of(flag), kernel::Copy{staging.put(flag), found});
    found.box = part.box;
    found.stride = {};
    staging.launch(Domain::of(part), kernel::FindNan{staging.put(part), found});
    staging.finish();
  });
  return std::ranges::max(flags) > 0;
}

void warp(const Gpu& gpu, const Warp& warp, const View& source, const View& out) {
  const Index tables =
      std::ssize(warp.chain) * (StagingStream::bytes_for(sizeof(kernel::FlatWarpStage)) +
                                StagingStream::bytes_for(out.pixel_bytes()));
  const auto room = [&](const View& part) {
    return tables + WarpFootprint(warp, source, part.box).staged_bytes() +
           StagingStream::bytes_for(part);
  };
  in_transfers(out, room, [&](const View& part) {
    StagingStream staging(gpu);
    const Domain pixels = Domain::of(part).with_channels(1);
    const kernel::WarpSource from = WarpFootprint(warp, source, part.box).put(staging);
    if (fixed_point::supports(warp, source)) {
      staging.launch(pixels, kernel::WarpBilinearU8{from, staging.target(part), warp.to_source});
      return staging.finish();
    }
    const Pointer stages = staging.put<kernel::FlatWarpStage>(flattened(warp.chain, staging));
    kernel::WarpAny body = {from,           staging.target(part), stages, std::ssize(warp.chain),
                            warp.to_source, warp.interpolation};
    for (const int a : kAxes)
      body.filters[a] = {warp.taps(a).count, warp.taps(a).offset, 1 / warp.widening[a]};
    staging.launch(pixels, body);
    staging.finish();
  });
}

void recolour(const Gpu& gpu, std::span<const Recolour> operations, const View& source,
              const View& out) {
  if (const colour::Select* select = colour::selects_integers(operations, source.dtype)) {
    for (int c = 0; c < out.channels; ++c)
      copy_sync(gpu, source.channel_range(select->channels[c], 1), out.channel_range(c, 1));
    return;
  }
  const int most =
      std::max(source.channels, std::ranges::max(operations, {}, &Recolour::channels).channels);
  // Successive operations alternate between two float buffers.
  const Index between = std::min<Index>(std::ssize(operations) - 1, 2);
  const Index tables =
      2 * std::ssize(operations) * StagingStream::bytes_for(most * Index{sizeof(double)});
  const auto room = [&](const View& part) {
    return tables + StagingStream::bytes_for(source.crop(part.box)) +
           StagingStream::bytes_for(part) + between * room_for_floats(most, part.box);
  };
  in_transfers(out, room, [&](const View& part) {
    StagingStream staging(gpu);
    const Tensor target = staging.target(part);
    std::vector<Tensor> floats(between);
    for (Tensor& tensor : floats) tensor = staging.scratch(DType::f32, most, part.box);
    Tensor in = staging.put(source.crop(part.box));
    for (size_t i = 0; i < operations.size(); ++i) {
      Tensor result = i + 1 < operations.size() ? floats[i % 2] : target;
      result.channels = operations[i].channels;
      const ColourLauncher launcher(staging, operations[i],
                                    i > 0 ? operations[i - 1].dtype : source.dtype, in, result);
      if (i == 0 && colour::rescales_integers(operations, source.dtype)) {
        launcher.rescale_integers();
      } else {
        std::visit(launcher, operations[i].op);
      }
      in = result;
    }
    staging.finish();
  });
}

void blur(const Gpu& gpu, const Blur& filter, const View& source, const View& out) {
  const auto rows_for = [&](const View& part) {
    return part.box.with(kY, Blur::required_input(part.box[kY], filter.y_weights));
  };
  const Index tables = 2 * StagingStream::bytes_for(std::max(std::ssize(filter.y_weights),
                                                             std::ssize(filter.x_weights)) *
                                                    Index{sizeof(float)});
  const auto room = [&](const View& part) {
    return tables + StagingStream::bytes_for(source.crop(filter.source_box(part.box))) +
           room_for_floats(out.channels, rows_for(part)) + StagingStream::bytes_for(part);
  };
  in_transfers(out, room, [&](const View& part) {
    StagingStream staging(gpu);
    const Tensor target = staging.target(part);
    const Tensor rows = staging.scratch(DType::f32, out.channels, rows_for(part));
    const Pointer across = staging.put<float>(filter.x_weights);
    const Pointer down = staging.put<float>(filter.y_weights);
    const Tensor from = staging.put(source.crop(filter.source_box(part.box)));
    staging.launch({{0, 1}, rows.box, out.channels},
                   kernel::BlurAxis{from, rows, kX, across, std::ssize(filter.x_weights)});
    staging.launch(Domain::of(part),
                   kernel::BlurAxis{rows, target, kY, down, std::ssize(filter.y_weights)});
    staging.finish();
  });
}

}  // namespace tilewise::cuda
