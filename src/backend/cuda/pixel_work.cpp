#include "backend/cuda/pixel_work.hpp"

#include "backend/cuda/shuttle.hpp"
#include "core/fail.hpp"
#include "core/grid.hpp"

namespace tilewise::cuda {
namespace {

// Calls `run` with parts of the output whose trips fit, given the room that each needs.
template <class Room, class Run>
void in_trips(const View& out, Room room, Run run) {
  if (out.box.empty()) return;
  if (room(out) <= Shuttle::kBytes) return run(out);
  if (out.box.volume() == 1) {
    fail(Fault::usage,
         "--device cuda: one pixel of a step draws on over {}; take smaller steps, or use --device "
         "cpu",
         format_bytes(Shuttle::kBytes));
  }
  for (const Box& half : halves(out.box)) in_trips(out.crop(half), room, run);
}

Index room_for_floats(int channels, const Box& box) {
  return Shuttle::room_for(box.volume() * channels * Index{sizeof(float)});
}

std::vector<kernel::FlatLeg> flattened(std::span<const Leg> legs, Shuttle& shuttle) {
  using Kind = kernel::FlatLeg::Kind;
  std::vector<kernel::FlatLeg> flat;
  for (const Leg& leg : legs) {
    if (const auto* map = std::get_if<Affine>(&leg)) flat.push_back({.map = *map});
    if (const auto* elastic = std::get_if<Elastic>(&leg))
      flat.push_back({.kind = Kind::elastic, .elastic = *elastic});
    if (const auto* fence = std::get_if<Fence>(&leg)) {
      flat.push_back({.kind = Kind::fence,
                      .sides = to_triple(fence->extent),
                      .border = fence->border,
                      .fill = shuttle.put<std::byte>(fence->fill)});
    }
  }
  return flat;
}

// Launches one step of a Recolour.
class ColourLauncher {
 public:
  ColourLauncher(Shuttle& shuttle, const Recolour& step, DType before, const Tensor& in,
                 const Tensor& out)
      : shuttle_(shuttle), step_(step), before_(before), in_(in), out_(out) {}

  void operator()(const colour::Rescale& op) const {
    std::vector<colour::Line> lines(step_.colours);
    for (int c = 0; c < step_.colours; ++c) lines[c] = colour::Line::of(op, c);
    launch(kernel::ByLines{shuttle_.put<colour::Line>(lines)});
  }
  void operator()(const colour::Gamma& op) const {
    launch(kernel::ByPower{static_cast<float>(op.exponent),
                           static_cast<float>(white_of(step_.dtype))});
  }
  void operator()(const colour::Mix& op) const {
    launch(kernel::ByMatrix{colour::Matrix::of(op.map)}, 3);
  }
  void operator()(const colour::Hue& op) const { launch(kernel::ByHue{colour::sixths_of(op)}, 3); }
  void operator()(const colour::Restain& op) const {
    launch(kernel::ByStains{colour::Stains::of(op, step_.dtype)}, 3);
  }
  void operator()(const colour::Noise& op) const { launch(kernel::ByNoise{op}); }
  void operator()(const colour::Select& op) const {
    launch(kernel::ByChoice{shuttle_.put<int>(op.channels)}, step_.channels);
  }
  void operator()(const colour::Largest& /*op*/) const {
    launch(kernel::ByLargest{in_.channels}, 1);
  }
  void operator()(const colour::Above& op) const {
    launch(kernel::ByLevel{static_cast<float>(op.level)});
  }

  void operator()(const colour::Compare& /*op*/) const { ensure(false, "comparisons are exact"); }

  void rescale_integers() const {
    const auto& op = std::get<colour::Rescale>(step_.op);
    shuttle_.launch(domain(),
                    kernel::RescaleIntegers{in_, out_, step_.colours, shuttle_.put<double>(op.zero),
                                            shuttle_.put<double>(op.factor)});
  }

 private:
  Domain domain() const { return {{0, 1}, out_.box, step_.channels}; }

  template <class Change>
  void launch(const Change& change, std::optional<int> colours = {}) const {
    const bool rounds_first = before_ != step_.dtype && before_ != DType::f32;
    shuttle_.launch(
        domain(), kernel::ColourStep<Change>{in_, out_, colours.value_or(step_.colours),
                                             rounds_first, colour::Range::of(step_.dtype), change});
  }

  Shuttle& shuttle_;
  const Recolour& step_;
  DType before_;
  const Tensor& in_;
  const Tensor& out_;
};

}  // namespace

void move(const Gpu& gpu, const View& from, const View& to) {
  const View source = from.crop(to.box);
  const View target = to.crop(from.box);
  if (target.box.empty()) return;
  if (Shuttle::room_for(source) + Shuttle::room_for(target) <= Shuttle::kBytes) {
    Shuttle shuttle(gpu);
    shuttle.launch(Domain::of(target), kernel::Copy{shuttle.put(source), shuttle.target(target)});
    return shuttle.finish();
  }
  if (target.batch > 1) {
    for (int n = 0; n < target.batch; ++n) move(gpu, source.sample(n), target.sample(n));
  } else if (target.box.volume() > 1) {
    for (const Box& half : halves(target.box)) move(gpu, source, target.crop(half));
  } else {  // The gradient by a layer's weights is one pixel.
    const int half = target.channels / 2;
    for (const auto& [first, count] : {std::pair{0, half}, {half, target.channels - half}})
      move(gpu, source.channel_range(first, count), target.channel_range(first, count));
  }
}

void fill(const Gpu& gpu, const View& out, const Pixel& pixel) {
  Shuttle shuttle(gpu);
  Tensor everywhere = Tensor::of(out);
  everywhere.data = shuttle.put<std::byte>(pixel).address;
  everywhere.stride = {};
  everywhere.batch_stride = 0;
  shuttle.launch(Domain::of(out), kernel::Copy{everywhere, Tensor::of(out)});
  shuttle.finish();
}

bool holds_nan(const Gpu& gpu, const View& pixels) {
  std::vector<float> flags(pixels.channels);
  const View flag = View::dense(flags.data(), DType::f32, pixels.channels, Box::of({1, 1, 1}));
  const auto room = [&](const View& part) {
    return Shuttle::room_for(part) + 2 * Shuttle::room_for(flag);
  };
  in_trips(pixels, room, [&](const View& part) {
    Shuttle shuttle(gpu);
    Tensor found = shuttle.target(flag);
    shuttle.launch(Domain::of(flag), kernel::Copy{shuttle.put(flag), found});
    found.box = part.box;
    found.stride = {};
    shuttle.launch(Domain::of(part), kernel::FindNan{shuttle.put(part), found});
    shuttle.finish();
  });
  return std::ranges::max(flags) > 0;
}

void warp(const Gpu& gpu, const Warp& warp, const View& source, const View& out) {
  const auto needed = [&](const View& part) { return source.crop(warp.source_box(part.box)); };
  const Index tables = std::ssize(warp.detour) * (Shuttle::room_for(sizeof(kernel::FlatLeg)) +
                                                  Shuttle::room_for(out.pixel_bytes()));
  const auto room = [&](const View& part) {
    return tables + Shuttle::room_for(needed(part)) + Shuttle::room_for(part);
  };
  in_trips(out, room, [&](const View& part) {
    Shuttle shuttle(gpu);
    const Domain pixels = Domain::of(part).with_channels(1);
    const Tensor from = shuttle.put(needed(part));
    if (fixed_point::suits(warp, source)) {
      shuttle.launch(pixels, kernel::WarpBytes{from, shuttle.target(part), warp.to_source});
      return shuttle.finish();
    }
    const Pointer legs = shuttle.put<kernel::FlatLeg>(flattened(warp.detour, shuttle));
    kernel::WarpAny body = {from,           shuttle.target(part), legs, std::ssize(warp.detour),
                            warp.to_source, warp.interpolation};
    for (const int a : kAxes)
      body.filters[a] = {warp.taps(a).count, warp.taps(a).lead, 1 / warp.widening[a]};
    shuttle.launch(pixels, body);
    shuttle.finish();
  });
}

void recolour(const Gpu& gpu, std::span<const Recolour> steps, const View& source,
              const View& out) {
  if (const colour::Select* select = colour::selects_integers(steps, source.dtype)) {
    for (int c = 0; c < out.channels; ++c)
      move(gpu, source.channel_range(select->channels[c], 1), out.channel_range(c, 1));
    return;
  }
  const int most =
      std::max(source.channels, std::ranges::max(steps, {}, &Recolour::channels).channels);
  // Steps take turns with two tensors of floats between them.
  const Index between = std::min<Index>(std::ssize(steps) - 1, 2);
  const Index tables = 2 * std::ssize(steps) * Shuttle::room_for(most * Index{sizeof(double)});
  const auto room = [&](const View& part) {
    return tables + Shuttle::room_for(source.crop(part.box)) + Shuttle::room_for(part) +
           between * room_for_floats(most, part.box);
  };
  in_trips(out, room, [&](const View& part) {
    Shuttle shuttle(gpu);
    const Tensor target = shuttle.target(part);
    std::vector<Tensor> floats(between);
    for (Tensor& tensor : floats) tensor = shuttle.scratch(DType::f32, most, part.box);
    Tensor in = shuttle.put(source.crop(part.box));
    for (size_t i = 0; i < steps.size(); ++i) {
      Tensor result = i + 1 < steps.size() ? floats[i % 2] : target;
      result.channels = steps[i].channels;
      const ColourLauncher launcher(shuttle, steps[i], i > 0 ? steps[i - 1].dtype : source.dtype,
                                    in, result);
      if (i == 0 && colour::rescales_integers(steps, source.dtype)) {
        launcher.rescale_integers();
      } else {
        std::visit(launcher, steps[i].op);
      }
      in = result;
    }
    shuttle.finish();
  });
}

void blur(const Gpu& gpu, const Blur& filter, const View& source, const View& out) {
  const auto rows_for = [&](const View& part) {
    return part.box.with(kY, Blur::reach(part.box[kY], filter.down));
  };
  const Index tables =
      2 * Shuttle::room_for(std::max(std::ssize(filter.down), std::ssize(filter.across)) *
                            Index{sizeof(float)});
  const auto room = [&](const View& part) {
    return tables + Shuttle::room_for(source.crop(filter.source_box(part.box))) +
           room_for_floats(out.channels, rows_for(part)) + Shuttle::room_for(part);
  };
  in_trips(out, room, [&](const View& part) {
    Shuttle shuttle(gpu);
    const Tensor target = shuttle.target(part);
    const Tensor rows = shuttle.scratch(DType::f32, out.channels, rows_for(part));
    const Pointer across = shuttle.put<float>(filter.across);
    const Pointer down = shuttle.put<float>(filter.down);
    const Tensor from = shuttle.put(source.crop(filter.source_box(part.box)));
    shuttle.launch({{0, 1}, rows.box, out.channels},
                   kernel::Smooth{from, rows, kX, across, std::ssize(filter.across)});
    shuttle.launch(Domain::of(part),
                   kernel::Smooth{rows, target, kY, down, std::ssize(filter.down)});
    shuttle.finish();
  });
}

}  // namespace tilewise::cuda
