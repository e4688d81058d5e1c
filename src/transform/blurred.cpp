#include "transform/blurred.hpp"

#include <numeric>

#include "array/sink.hpp"
#include "backend/device.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"
#include "threads/object_pool.hpp"
#include "transform/filter_cache.hpp"
#include "transform/geometry/border.hpp"
#include "transform/lazy_array.hpp"
#include "transform/tile_buffer.hpp"

namespace tilewise {
namespace {

// Returns an offset of at most `side` that reaches the same pixels under the border rule.
Index folded(Index offset, Index side, Border border) {
  if (std::abs(offset) <= side) return offset;
  if (border == Border::wrap) return floor_mod(offset, side);
  if (border == Border::reflect) return floor_mod(offset + side, 2 * side) - side;
  return std::clamp(offset, -side, side);
}

std::vector<float> gaussian_weights(double sigma, Index side, Border border) {
  constexpr double kDeviationsKept = 4;
  const auto reach = static_cast<Index>(std::floor(kDeviationsKept * sigma + 0.5));
  if (reach == 0) return {1};
  const Index middle = std::min(reach, side);
  std::vector<double> heights(2 * middle + 1);
  for (Index i = -reach; i <= reach; ++i) {
    heights[middle + folded(i, side, border)] +=
        std::exp(-0.5 * static_cast<double>(i * i) / (sigma * sigma));
  }
  const double total = std::reduce(heights.begin(), heights.end());
  for (double& height : heights) height /= total;
  return {heights.begin(), heights.end()};
}

// A volume is blurred plane by plane into a stack of floats, and then down through the stack.
struct Filters {
  Blur within;
  Blur through;

  bool is_deep() const { return through.y_weights.size() > 1; }
  Box source_box(const Box& out) const {
    return within.source_box(out).with(kZ, Blur::required_input(out[kZ], through.y_weights));
  }
};

// A tile also blurs its halo along the first axes, so it should be at least as large as the filter.
// Returns nothing if the boxes that callers read are large enough.
std::optional<Extent> tile_for(const Filters& filter, const ArrayInfo& info) {
  constexpr Index kMaxTileBytes = 16 * kMiB;
  const Extent kernel = filter.source_box(Box::of({1, 1, 1})).extent();
  const Extent usual = default_tile(info);
  Extent tile = usual;
  for (const int a : kAxes) {
    while (tile[a] < std::min(kernel[a] - 1, info.extent[a]))
      tile[a] = std::min(2 * tile[a], info.extent[a]);
  }
  if (tile == usual && !filter.is_deep()) return std::nullopt;
  return shrink_to(tile, kMaxTileBytes / (info.channels * Index{sizeof(float)}));
}

// Returns row y of every plane, viewed as one plane.
View slice_at(const View& view, Index y) {
  View slice = view.crop(view.box.with(kY, {y, y + 1}));
  std::swap(slice.box[kZ], slice.box[kY]);
  std::swap(slice.stride[kZ], slice.stride[kY]);
  return slice;
}

class BlurReader final : public Reader {
 public:
  BlurReader(Job& job, const Array& source, const Filters& filter, Border border, const Box& region,
             const Extent& piece)
      : job_(job),
        info_(source.info()),
        filter_(filter),
        source_(open_with_border(source, job, filter.source_box(region), border)),
        device_(open_device(job)),
        piece_(piece),
        validity_(info_),
        sums_([this] { return job_.budget().allocate(sum_bytes()); }),
        scratch_([this] {
          const auto [plane, stack, workspace] = scratch_bytes();
          Budget& budget = job_.budget();
          return Scratch{budget.allocate(plane), budget.allocate(stack),
                         budget.allocate(workspace)};
        }) {
    const std::array<Index, 3> bytes = scratch_bytes();
    job.budget().claim(job.threads() * std::reduce(bytes.begin(), bytes.end()));
    if (!validity_.all_valid()) job.budget().claim(job.threads() * sum_bytes());
    const Extent reach = filter.source_box(Box::of({1, 1, 1})).extent();
    const auto taps = static_cast<double>(std::reduce(reach.begin(), reach.end()));
    job.cost_estimator().add(WorkEstimate::of(WorkKind::blur, taps * info_.values_in(region)));
  }

  void start() override { source_->start(); }

  void read(const View& out) override {
    const TraceSpan span = job_.span(Stage::transform, "blur");
    const Grid pieces(out.box, piece_, out.box.origin());
    job_.parallel_for(pieces.size(), [&](Index i, int) { fill(out.crop(pieces[i])); });
  }

  bool fills_device() const override { return device_->memory_space() == MemorySpace::device; }
  std::optional<Pixel> constant_value(const Box& box) override {
    return if_unchanged_by_filters(source_->constant_value(filter_.source_box(box)), info_.dtype);
  }

 private:
  struct Scratch {
    Buffer plane;
    Buffer stack;
    Buffer workspace;
  };

  std::array<Index, 3> scratch_bytes() const {
    const Extent source = filter_.source_box(Box::of(piece_)).extent();
    const Index stack =
        source[kZ] * piece_[kY] * piece_[kX] * info_.channels * Index{sizeof(float)};
    return {source[kY] * source[kX] * info_.pixel_bytes(), filter_.is_deep() ? stack : 0,
            std::max(filter_.within.workspace_bytes(piece_, info_.channels),
                     filter_.through.workspace_bytes({1, piece_[kZ], piece_[kX]}, info_.channels))};
  }

  // Two floats for each value of a piece.
  Index sum_bytes() const { return 2 * volume(piece_) * info_.channels * Index{sizeof(float)}; }

  void fill(const View& out) {
    if (const std::optional<Pixel> pixel = constant_value(out.box))
      return device_->fill(out, *pixel);
    const auto scratch = scratch_.acquire();
    bool is_clean = true;
    blur(*scratch, out, [&](const View& plane) {
      is_clean = is_clean && !may_hold_invalid(*device_, validity_, plane);
    });
    if (!is_clean || (validity_.no_data && may_hold_invalid(*device_, validity_, out)))
      blur_valid(*scratch, out);
  }

  // Blurs by normalised convolution: the blur of the valid values over the blur of their mask.
  void blur_valid(const Scratch& scratch, const View& out) {
    const auto buffer = sums_.acquire();
    const View both = View::dense(buffer->data(), DType::f32, out.channels, out.box, 2);
    for (const bool weights : {false, true}) {
      blur(scratch, both.sample(weights ? 1 : 0), [&](const View& plane) {
        change_on_host(*device_, plane,
                       [&](const View& part) { cpu::split_valid(validity_, part, weights); });
      });
    }
    change_on_host(*device_, out, [&](const View& part) {
      source_->read(part);
      cpu::divide_valid(validity_, both.sample(0), both.sample(1), part);
    });
  }

  // `prepare` sees each plane of the source first, and may change it.
  void blur(const Scratch& scratch, const View& out,
            const std::function<void(const View&)>& prepare) {
    const Box from = filter_.source_box(out.box);
    const TileBuffer between(
        *device_,
        View::dense(scratch.stack.data(), DType::f32, out.channels, out.box.with(kZ, from[kZ])),
        filter_.is_deep());
    const View& stack = filter_.is_deep() ? between.pixels() : out;
    for (Index z = from[kZ].begin; z < from[kZ].end; ++z) {
      job_.check_cancelled();
      const Box box = from.with(kZ, {z, z + 1});
      const TileBuffer plane(*device_, info_.view(scratch.plane.data(), box), *source_);
      prepare(plane.pixels());
      device_->blur(filter_.within, plane.pixels(), stack.crop(box), scratch.workspace.data());
    }
    for (Index y = out.box[kY].begin; y < out.box[kY].end && filter_.is_deep(); ++y)
      device_->blur(filter_.through, slice_at(stack, y), slice_at(out, y),
                    scratch.workspace.data());
  }

  Job& job_;
  const ArrayInfo& info_;
  const Filters& filter_;
  std::unique_ptr<Reader> source_;
  std::unique_ptr<Device> device_;
  Extent piece_;
  Validity validity_;
  ObjectPool<Buffer> sums_;
  ObjectPool<Scratch> scratch_;
};

}  // namespace

ArrayPtr gaussian_blur(const ArrayPtr& source, const Triple& sigma, Border border) {
  const auto along = [&](int a) {
    return gaussian_weights(sigma[a], source->info().extent[a], border);
  };
  const Filters filter{{along(kY), along(kX)}, {along(kZ), {1}}};
  return lazy_array(source->info(), [=](Job& job, const Access& access) {
    const ArrayInfo& info = source->info();
    const std::optional<Extent> tile = job.low_memory() ? std::nullopt : tile_for(filter, info);
    const Extent piece = tile.value_or(default_tile(info));
    const auto open = [&](Job&, const Access&) {
      return std::make_unique<BlurReader>(job, *source, filter, border, access.region, piece);
    };
    const double overlap = static_cast<double>(filter.source_box(Box::of(piece)).volume()) /
                           static_cast<double>(volume(piece));
    return open_filter(job, info, access, overlap, open, tile);
  });
}

}  // namespace tilewise
