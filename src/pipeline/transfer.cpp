#include "pipeline/transfer.hpp"

#include "base/error.hpp"
#include "pipeline/spill.hpp"
#include "threads/serial_queue.hpp"

namespace tilewise {
namespace {

// Bands thinner than a source's tiles would have each tile decoded many times.
constexpr Index kBandRows = 256;
// A strip's producer has its own rows at hand, so its bands can be thin.
constexpr Index kStripBandRows = 16;

// Tiles that need no buffer can be large, which gives prefetching a longer run, as long as there
// are enough of them to share out. They grow most in width, which is the way that memory runs.
Extent widened(Extent tile, const Box& region, int threads) {
  constexpr Index kTilesPerThread = 16;
  constexpr std::array kDoublings = {kX, kY, kX, kX};
  for (const int axis : kDoublings) {
    if (region.volume() >= 2 * volume(tile) * kTilesPerThread * threads) tile[axis] *= 2;
  }
  return tile;
}

// Rounds a tile up to a whole number of the source's tiles.
Extent aligned(Extent tile, const Extent& stored, const Box& region) {
  for (const int a : kAxes) tile[a] = std::min(round_up(tile[a], stored[a]), region[a].size());
  return tile;
}

}  // namespace

Transfer::Transfer(Job& job, const Array& array, const Box& region, Sink& sink, std::string stage)
    : job_(job),
      info_(array.info()),
      region_(region),
      sink_(sink),
      layout_(sink.layout()),
      stage_(std::move(stage)),
      order_(array.tile() && direct_view(region) ? AccessOrder::any : array.order()) {
  CostEstimator& estimator = job.cost_estimator();
  estimator.commit(estimator.measure_nested([&] { open_reader(array); }));
  estimator.commit(work_estimate_to_write() * static_cast<double>(region.volume()));
}

// Returns the sink's own memory, if the reader can fill it.
std::optional<View> Transfer::direct_view(const Box& box) const {
  const std::optional<View> place = sink_.direct_view(box);
  return place && (place->space == MemorySpace::host || (reader_ && reader_->fills_device()))
             ? place
             : std::nullopt;
}

// Returns the work of writing one pixel.
WorkEstimate Transfer::work_estimate_to_write() const {
  const bool shared = layout_.work_kind != WorkKind::sync && (layout_.whole_tiles || !is_banded());
  return WorkEstimate::of(layout_.work_kind,
                          layout_.encoded_ratio * static_cast<double>(info_.pixel_bytes()), shared);
}

void Transfer::open_reader(const Array& array) {
  Access access{.region = region_, .once = true, .on_progress = [this](double fraction) {
                  report(fraction);
                }};
  Index least_rows = order_ == AccessOrder::any ? kBandRows : 1;
  if (layout_.whole_tiles) {
    access.alignment = layout_.tile;
    least_rows = layout_.tile[kY];
  }
  least_rows = std::min(least_rows, region_[kY].size());

  const bool deep_tiles = layout_.whole_tiles && std::min(layout_.tile[kZ], region_[kZ].size()) > 1;
  const bool conflict = order_ == AccessOrder::strips ? layout_.order == AccessOrder::rows
                                                      : order_ == AccessOrder::rows && deep_tiles;
  const bool needs_thick_bands = order_ == AccessOrder::strips
                                     ? layout_.whole_tiles && info_.rank == 3
                                     : is_banded() && least_rows > 1;
  if (conflict || (needs_thick_bands && job_.low_memory())) {
    reader_ = open_spilled(array, job_, region_);
    order_ = AccessOrder::any;
    least_rows = 1;
  } else {
    if (order_ == AccessOrder::strips) {
      if (!layout_.whole_tiles) layout_.tile = {1, kStripBandRows, layout_.tile[kX]};
      access.band = layout_.tile[info_.first_axis()];
      access.consumer = job_.rates().time_cost(work_estimate_to_write());
    }
    reader_ = array.open(job_, access);
  }

  if (!is_banded() && direct_view(region_)) {
    if (info_.rank == 2) layout_.tile = widened(layout_.tile, region_, job_.threads());
    if (const std::optional<Extent> stored = array.tile())
      layout_.tile = aligned(layout_.tile, *stored, region_);
  } else if (!is_banded()) {
    job_.budget().claim(job_.threads() * volume(layout_.tile) * info_.pixel_bytes());
  } else if (order_ != AccessOrder::strips) {
    const Index rows = layout_.whole_tiles ? least_rows : std::min(kBandRows, region_[kY].size());
    band_claim_ = &job_.budget().claim(least_rows * bytes_per_row(), rows * bytes_per_row());
  }
}

void Transfer::run() {
  sink_.start();
  reader_->start();
  job_.report_progress(stage_, 0);
  if (order_ == AccessOrder::strips) {
    for (const Box& strip : reader_->strips()) {
      const int axis = info_.first_axis();
      Extent band = strip.extent();
      band[axis] = std::min(band[axis], layout_.tile[axis]);
      copy_bands(strip, band, reader_->write_behind());
    }
  } else if (is_banded()) {
    copy_bands(region_, {1, band_claim_->granted / bytes_per_row(), region_[kX].size()});
  } else {
    copy_tiles();
  }
  reader_.reset();
  sink_.finish();
}

void Transfer::copy_tiles() {
  const Grid grid(region_, layout_.tile, region_.origin());
  std::vector<Buffer> tiles(job_.threads());
  job_.parallel_for(grid.size(), [&](Index i, int worker) {
    const Box box = grid.clipped_cell(grid.hilbert_order(i));
    if (const std::optional<View> place = direct_view(box)) {
      reader_->read(*place);
    } else {
      Buffer& tile = tiles[worker];
      if (tile.size() == 0)
        tile = job_.budget().allocate(volume(layout_.tile) * info_.pixel_bytes());
      const View pixels = info_.view(tile.data(), box);
      if (!restore(pixels)) reader_->read(pixels);
      write(pixels);
    }
    advance(box);
  });
}

void Transfer::copy_bands(const Box& strip, const Extent& band, WriteBehind behind) {
  std::vector<Buffer> buffers(1 + behind.bands);
  for (Buffer& buffer : buffers)
    buffer = job_.budget().allocate(volume(band) * info_.pixel_bytes());
  const Box rest =
      layout_.can_restore ? restore_bands(Grid(strip, band, strip.origin()), buffers[0]) : strip;
  const Grid bands(rest, band, strip.origin());
  std::optional<SerialQueue> writer;
  if (behind.threads > 0) writer.emplace(behind.threads);
  for (Index i = 0; i < bands.size(); ++i) {
    job_.check_cancelled();
    const std::optional<View> place = direct_view(bands[i]);
    const View pixels = place.value_or(info_.view(buffers[i % buffers.size()].data(), bands[i]));
    read_band(pixels);
    if (writer && !place) {
      writer->push([this, pixels] { write_band(pixels); });
      writer->wait(i + 1 < bands.size() ? behind.bands : 0);
    } else if (!place) {
      write_band(pixels);
    }
    advance(pixels.box);
  }
}

// The interrupted run may have had other strips, and a reader can be limited to only one box of
// each strip. So a first pass finds the box that holds all missing tiles, and a second restores the
// tiles outside it.
Box Transfer::restore_bands(const Grid& bands, const Buffer& buffer) {
  const auto for_each_tile = [&](const std::function<void(const View&)>& visit) {
    for (Index i = 0; i < bands.size(); ++i) {
      const View band = info_.view(buffer.data(), bands[i]);
      const Grid tiles(band.box, layout_.tile, region_.origin());
      job_.parallel_for(tiles.size(), [&](Index k, int) { visit(band.crop(tiles[k])); });
    }
  };
  Box rest;
  std::mutex mutex;
  for_each_tile([&](const View& tile) {
    if (sink_.restore(tile)) return;
    const std::lock_guard lock(mutex);
    rest = hull(rest, tile.box);
  });
  if (order_ != AccessOrder::strips) rest[kX] = region_[kX];
  for_each_tile([&](const View& tile) {
    if (rest.contains(tile.box)) return;
    if (!restore(tile))
      throw SystemError("the unfinished output changed while it was read")
          .with_hint("run this again");
    sink_.write(tile);
    advance(tile.box);
  });
  return rest;
}

bool Transfer::restore(const View& tile) {
  const bool found = layout_.can_restore && sink_.restore(tile);
  if (found) job_.count(&Report::tiles_resumed);
  return found;
}

void Transfer::read_band(const View& band) {
  if (order_ != AccessOrder::any) return reader_->read(band);
  const Grid grid(band.box, default_tile(info_), band.box.origin());
  job_.parallel_for(grid.size(), [&](Index i, int) { reader_->read(band.crop(grid[i])); });
}

void Transfer::write_band(const View& band) {
  if (!layout_.whole_tiles) return write(band);
  const Grid grid(band.box, layout_.tile, region_.origin());
  job_.parallel_for(grid.size(), [&](Index i, int) { write(band.crop(grid[i])); });
}

void Transfer::write(const View& pixels) {
  const TraceSpan span = job_.span(Stage::encode, stage_);
  sink_.write(pixels);
}

void Transfer::advance(const Box& box) {
  const Index done = pixels_done_ += box.volume();
  report(static_cast<double>(done) / static_cast<double>(region_.volume()));
}

void Transfer::report(double fraction) {
  if (fraction < fraction_reported_) return;
  fraction_reported_ = fraction;
  job_.report_progress(stage_, fraction);
}

std::function<void()> plan_transfer(Job& job, const Array& array, std::shared_ptr<Sink> sink,
                                    std::string stage) {
  const auto transfer =
      std::make_shared<Transfer>(job, array, array.info().box(), *sink, std::move(stage));
  return [kept = std::move(sink), transfer] { transfer->run(); };
}

}  // namespace tilewise
