#include "pipeline/tiled_reader.hpp"

#include "base/error.hpp"
#include "base/grid.hpp"

namespace tilewise {
namespace {

// Even the smallest cache holds the neighbours of the current tile, if tiles are of usual size.
constexpr Index kNeighbourhoodTiles = 16;
constexpr Index kNeighbourhoodBytes = 4 * kMiB;
// A larger cache saves almost nothing for reads in blocks. Reads in rows need whole rows of tiles.
constexpr Index kAmpleCacheBytes = 96 * kMiB;
constexpr Index kAmpleTileRows = 4;
constexpr Index kAmpleDepth = 64;  // A volume is read in blocks of up to this many planes.

TileCache& claim_cache(Job& job, const TiledReader::Source& source, const Grid& tiles,
                       Index tile_bytes) {
  const auto& [info, tile, id, is_ordered, is_file] = source;
  const Index depth = tile[kZ];
  const Index layers = kAmpleTileRows * std::min(tiles.counts()[kZ], kAmpleDepth / depth);
  const Index all = tiles.size() * tile_bytes;
  const Index row = tiles.counts()[kX] * tile_bytes;
  const Index near = std::min(kNeighbourhoodTiles * tile_bytes, kNeighbourhoodBytes);

  const Index least =
      job.threads() * tile_bytes + std::max(near, is_ordered ? row - tile_bytes : 0);
  const Index ample = std::max({kAmpleCacheBytes, kAmpleTileRows * row, layers * tile_bytes});
  return job.cache_for(id, {std::min(least, all), is_ordered ? 0 : std::min(ample, all),
                            Grid(info.box(), tile).size() * tile_bytes, is_file});
}

// Tiles are spilled once they have been decoded so many times each, and for so many times the
// pixels that were read. For computed tiles the first is enough, as in a chain the factors
// multiply.
constexpr Index kDecodesBeforeSpill = 2;
constexpr Index kWasteBeforeSpill = 4;

}  // namespace

TiledReader::TiledReader(Job& job, const Source& source, const Access& access, WorkKind work_kind)
    : job_(job),
      info_(source.info),
      tile_(source.tile),
      tile_bytes_(volume(tile_) * info_.pixel_bytes()),
      id_(source.id),
      once_(access.once),
      is_file_(source.is_file),
      tiles_(access.region, tile_),
      cache_(claim_cache(job, source, tiles_, tile_bytes_ + TileCache::kEntryBytes)) {
  const auto tiles = static_cast<double>(tiles_.size());
  job.cost_estimator().add(WorkEstimate::of(work_kind, tiles * static_cast<double>(tile_bytes_)));
}

void TiledReader::read(const View& out) {
  const Grid grid(out.box, tile_);
  delivered_pixels_ += out.box.volume();
  // Threads on neighbouring boxes want the same tiles. Each defers the tiles that another is
  // decoding, so that they decode in parallel instead of waiting.
  std::vector<char> put_off(grid.size());
  job_.parallel_for(grid.size(), [&](Index i, int) {
    put_off[i] = cache_.is_pending({id_, grid.row_major(i)}) ? 1 : 0;
    if (put_off[i] == 0) copy_tile(grid.row_major(i), out);
  });
  for (Index i = 0; i < grid.size(); ++i) {
    if (put_off[i] != 0) copy_tile(grid.row_major(i), out);
  }
}

void TiledReader::copy_tile(const Point& position, const View& out) {
  const Box box = tiles_.cell(position);
  if (once_ && out.box.contains(box)) return make_tile(position, out.crop(box));
  if (spills_ && is_spilled_[number_of(position)]) return read_spilled(position, out.crop(box));
  const auto fill = [&](std::byte* tile) {
    make_tile(position, info_.view(tile, box));
    const Index decoded = ++decoded_tiles_;
    const bool is_wasteful =
        !is_file_ || decoded * volume(tile_) > kWasteBeforeSpill * delivered_pixels_;
    if (spills_ || (decoded > kDecodesBeforeSpill * tiles_.size() && is_wasteful))
      spill(position, info_.view(tile, box));
  };
  cache_.with_tile({id_, position}, tile_bytes_, fill,
                   [&](std::byte* tile) { copy_pixels(info_.view(tile, box), out); });
}

void TiledReader::make_tile(const Point& position, const View& pixels) {
  const TraceSpan span = job_.span(is_file_ ? Stage::decode : Stage::transform, "tile");
  decode(position, pixels);
  if (is_file_) job_.count(&Report::tiles_decoded);
}

Index TiledReader::number_of(const Point& position) const {
  const Point first = tiles_.row_major(0);
  Index number = 0;
  for (const int a : kAxes) number = number * tiles_.counts()[a] + position[a] - first[a];
  return number;
}

// Without a scratch file, a run is only slower. Most of the free space is left to the output.
void TiledReader::spill(const Point& position, const View& pixels) try {
  constexpr Index kFreeSpacePerByte = 8;
  std::call_once(tried_to_spill_, [&] {
    const Index bytes = tiles_.size() * tile_bytes_;
    if (File::scratch_free_space(job_.resources().scratch) / kFreeSpacePerByte < bytes) return;
    spill_file_.emplace(File::scratch(job_.resources().scratch, bytes));
    is_spilled_ = std::vector<std::atomic<bool>>(tiles_.size());
    job_.count(&Report::scratch_bytes, bytes);
    spills_ = true;
  });
  if (!spills_) return;
  spill_file_->write(number_of(position) * tile_bytes_, bytes_at(pixels.data, tile_bytes_));
  is_spilled_[number_of(position)] = true;
} catch (const Error&) {
  return;
}

void TiledReader::read_spilled(const Point& position, const View& out) const {
  const Point origin = tiles_.cell(position).origin();
  const Index first = number_of(position) * volume(tile_) + out.box[kX].begin - origin[kX];
  for_each_row(out.box, [&](Index z, Index y) {
    const Index pixel = first + ((z - origin[kZ]) * tile_[kY] + y - origin[kY]) * tile_[kX];
    spill_file_->read(pixel * out.pixel_bytes(), bytes_at(out.row(z, y), out.row_bytes()));
  });
}

}  // namespace tilewise
