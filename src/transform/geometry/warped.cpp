#include <cstring>

#include "array/sink.hpp"
#include "backend/device.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "pipeline/job.hpp"
#include "threads/object_pool.hpp"
#include "transform/filter_cache.hpp"
#include "transform/geometry/border.hpp"
#include "transform/geometry/geometry.hpp"
#include "transform/lazy_array.hpp"
#include "transform/tile_buffer.hpp"

namespace tilewise {
namespace {

// When shrinking a lot, a call should still make this many pixels, or it would mostly copy overlap.
constexpr Extent kSmallBlock = {4, 8, 16};
constexpr Index kShortfallWorthAWarning = 4;
constexpr double kHeavyReadBytes = 16 * kMiB;
constexpr double kHeavyTaps = 64e6;  // This many take a fraction of a second.
constexpr Extent kHeavyPiece = {16, 32, 64};
// A long, thin box has a mostly unused source box once it is rotated. Its halves waste less.
constexpr double kWorthSplitting = 0.7;
constexpr Index kSmallestWorthSplitting = 1024;
// Near the edge the source must be copied. Splitting boxes down to this size keeps the copies
// small. For a GPU, all of it is copied anyway.
constexpr Index kLargestAtAnEdge = 8192;

// Returns the pixels in a tile's source box, over those that the tile covers. A nonlinear chain is
// taken to be like a rotation by 45 degrees.
double overlap_of(const Warp& warp, const Extent& tile) {
  if (!warp.chain.empty()) return 2;
  double boxed = 1;
  const Box from = warp.source_box(Box::of(tile));
  for (const int a : kAxes) boxed *= static_cast<double>(from[a].size());
  return std::max(
      boxed / (std::abs(dot(warp.to_source.column(kZ),
                            cross(warp.to_source.column(kY), warp.to_source.column(kX)))) *
               static_cast<double>(volume(tile))),
      1.0);
}

class WarpReader final : public Reader {
 public:
  WarpReader(Job& job, const Array& source, const Warp& warp, const Borders& border,
             const Box& region)
      : job_(job),
        info_(source.info()),
        warp_(warp),
        source_(open_with_border(source, job, warp.source_box(region), border)),
        device_(open_device_for(job, info_.dtype)),
        validity_(warp.interpolates() ? Validity(info_) : Validity()),
        marker_(no_data_pixel(info_)),
        has_clamps_(std::ranges::any_of(
            warp.chain,
            [](const WarpStage& stage) { return std::holds_alternative<BorderClamp>(stage); })),
        reach_(warp.source_box(region)),
        staging_claim_(claim_staging(region)),
        staging_([this] { return job_.budget().allocate(staging_bytes()); }) {
    double taps = taps_per_pixel();
    // Bytes have a kernel of their own, and a nonlinear chain is evaluated for each pixel.
    constexpr double kWideSlowdown = 3;
    constexpr double kChainTaps = 30;
    if (info_.dtype != DType::u8) taps *= kWideSlowdown;
    if (!warp.chain.empty()) taps += kChainTaps;
    job.cost_estimator().add(WorkEstimate::of(WorkKind::warp, taps * info_.values_in(region)));
  }

  void start() override {
    if (staging_claim_.granted < staging_claim_.max_bytes / kShortfallWorthAWarning) {
      job_.warn(
          message("shrinking this much within this budget reads the source many times over; raise "
                  "{}, or shrink in two steps",
                  option("memory")));
    }
    source_->start();
  }

  void read(const View& out) override {
    const Grid pieces(out.box, is_heavy(out.box) ? kHeavyPiece : out.box.extent(),
                      out.box.origin());
    job_.parallel_for(pieces.size(), [&](Index i, int) {
      fill(out.crop(pieces.clipped_cell(pieces.hilbert_order(i))));
    });
  }

  bool fills_device() const override { return device_->memory_space() == MemorySpace::device; }
  std::optional<Pixel> constant_value(const Box& box) override {
    return constant_result(source_box(box));
  }

 private:
  double taps_per_pixel() const {
    double taps = 1;
    for (const int a : kAxes) taps *= static_cast<double>(warp_.taps(a).count);
    return taps;
  }

  // A small image can draw on a large source. Pieces are slower than one box, but free threads can
  // share them, and the job can be cancelled between them.
  bool is_heavy(const Box& out) const {
    return (job_.loop_threads() > 1 && bytes_of(warp_.source_box(out)) > kHeavyReadBytes) ||
           taps_per_pixel() * static_cast<double>(out.volume()) > kHeavyTaps;
  }

  // A nonlinear chain's bounds are loose, and a part's may reach further than the whole's.
  Box source_box(const Box& out) const { return intersect(warp_.source_box(out), reach_); }

  std::optional<Pixel> constant_result(const Box& from) {
    if (has_clamps_) return std::nullopt;
    const std::optional<Pixel> pixel = source_->constant_value(from);
    return !validity_.all_valid() && pixel == marker_ ? pixel
                                                      : if_unchanged_by_filters(pixel, info_.dtype);
  }

  Index staging_bytes() const { return staging_claim_.granted / job_.threads(); }

  // In floating point, as a shrunken box can cover more than 64 bits can count.
  double bytes_of(const Box& box) const {
    auto bytes = static_cast<double>(info_.pixel_bytes());
    for (const int a : kAxes) bytes *= static_cast<double>(box[a].size());
    return bytes;
  }

  const Claim& claim_staging(const Box& region) const {
    // Wherever a block lies, its source box is at most a pixel longer than here.
    const auto bytes_for = [&](const Extent& block) {
      Box box = warp_.source_box(intersect(Box::at(region.origin(), block), region));
      for (const int a : kAxes) box[a].end += a >= info_.first_axis() ? 1 : 0;
      return bytes_of(box);
    };
    const double least =
        std::max<double>(bytes_for({1, 1, 1}), static_cast<double>(device_->piece_bytes()));
    if (least > kMaxWarpSourceBytes) {
      throw UsageError(option("scale"), "the filter's footprint for one pixel exceeds {}",
                       format_bytes(kMaxWarpSourceBytes))
          .with_hint("shrink in two steps");
    }
    const double wanted =
        has_clamps_ ? least : std::min<double>(bytes_for(kSmallBlock), kMaxWarpSourceBytes);
    for (const int a : kAxes)
      job_.budget().reserve(job_.threads() * warp_.taps(a).count * kWarpBytesPerTap);
    return job_.budget().claim(job_.threads() * static_cast<Index>(least),
                               job_.threads() * static_cast<Index>(wanted));
  }

  bool should_split(const Box& out, const Box& from) {
    if (bytes_of(from) > static_cast<double>(staging_bytes())) return true;
    if (out.volume() < kSmallestWorthSplitting) return false;
    const Box inside = intersect(from, info_.box());
    if (!fills_device() && out.volume() > kLargestAtAnEdge && !inside.empty() && in_place(inside))
      return true;
    const auto [first, second] = halves(out);
    return bytes_of(warp_.source_box(first)) + bytes_of(warp_.source_box(second)) <
           kWorthSplitting * bytes_of(from);
  }

  // Only a single plane is read in place, as planes are often a power of two apart, which causes
  // cache conflicts.
  std::optional<View> in_place(const Box& from) {
    const std::optional<View> pixels = from[kZ].size() == 1 ? source_->peek(from) : std::nullopt;
    const bool addressable = pixels && from[kY].size() * pixels->stride[kY] <= kMaxWarpSourceBytes;
    return addressable ? pixels : std::nullopt;
  }

  void fill(const View& out) {
    const Box from = source_box(out.box);
    if (const std::optional<Pixel> pixel = constant_result(from)) return device_->fill(out, *pixel);
    job_.check_cancelled();
    if (const std::optional<View> pixels = in_place(from)) return sample(*pixels, out, nullptr);
    if (should_split(out.box, from)) {
      ensure(out.box.volume() > 1, "one pixel's source box fits its buffer");
      for (const Box& half : halves(out.box)) fill(out.crop(half));
      return;
    }
    const auto staging = staging_.acquire();
    sample(TileBuffer(*device_, info_.view(staging->data(), from), *source_).pixels(), out,
           staging->data());
  }

  // `room` is for a copy of pixels that are on a GPU.
  void sample(const View& pixels, const View& out, std::byte* room) {
    const TraceSpan span = job_.span(Stage::transform, "warp");
    device_->warp(warp_, pixels, out);
    // A NaN reaches the output, which is quicker to scan. A no-data value is lost in a blend, so
    // the source is scanned for it too.
    const bool is_clean =
        !may_hold_invalid(*device_, validity_, out) &&
        !(validity_.has_markers() && may_hold_invalid(*device_, validity_, pixels));
    if (is_clean) return;
    const View source = on_host(*device_, pixels, room);
    if (!has_clamps_ && std::memcmp(source.data, marker_.data(), marker_.size()) == 0 &&
        is_constant(source))
      return device_->fill(out, marker_);
    change_on_host(*device_, out, [&](const View& part) {
      cpu::warp_valid(warp_, validity_, source, part, true);
    });
  }

  Job& job_;
  const ArrayInfo& info_;
  const Warp& warp_;
  std::unique_ptr<Reader> source_;
  std::unique_ptr<Device> device_;
  Validity validity_;
  Pixel marker_;
  bool has_clamps_;
  Box reach_;
  const Claim& staging_claim_;
  ObjectPool<Buffer> staging_;
};

}  // namespace

ArrayPtr warped(ArrayPtr source, const Warp& warp, const Borders& border, ArrayInfo info) {
  if (warp.chain.empty() && warp.to_source == Affine{} && info.extent == source->info().extent)
    return with_info(std::move(source), std::move(info));
  const OpenReader open = [=](Job& job, const Access& access) {
    return std::make_unique<WarpReader>(job, *source, warp, border, access.region);
  };
  return lazy_array(info, [=](Job& job, const Access& access) {
    return open_filter(job, info, access, overlap_of(warp, default_tile(info)), open);
  });
}

}  // namespace tilewise
