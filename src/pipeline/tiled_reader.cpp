#include "pipeline/tiled_reader.hpp"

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

TileCache& claim_cache(Job& job, const Array& array, const Grid& tiles, Index tile_bytes) {
  const Extent tile = array.tile().value();
  const Index depth = tile[kZ];
  const Index layers = kAmpleTileRows * std::min(tiles.counts()[kZ], kAmpleDepth / depth);
  const Index all = tiles.size() * tile_bytes;
  const Index row = tiles.counts()[kX] * tile_bytes;
  const Index near = std::min(kNeighbourhoodTiles * tile_bytes, kNeighbourhoodBytes);
  const bool is_ordered = array.order() != AccessOrder::any;
  const Index least =
      job.threads() * tile_bytes + std::max(near, is_ordered ? row - tile_bytes : 0);
  const Index ample = std::max({kAmpleCacheBytes, kAmpleTileRows * row, layers * tile_bytes});
  return job.cache_for(array.id(), {std::min(least, all), is_ordered ? 0 : std::min(ample, all),
                                    Grid(array.info().box(), tile).size() * tile_bytes});
}

}  // namespace

TiledReader::TiledReader(Job& job, const Array& array, const Access& access, WorkKind work_kind)
    : job_(job),
      info_(array.info()),
      tile_(array.tile().value()),
      tile_bytes_(volume(tile_) * info_.pixel_bytes()),
      id_(array.id()),
      once_(access.once),
      cache_(claim_cache(job, array, Grid(access.region, tile_),
                         tile_bytes_ + TileCache::kEntryBytes)) {
  const auto tiles = static_cast<double>(Grid(access.region, tile_).size());
  job.cost_estimator().add(WorkEstimate::of(work_kind, tiles * static_cast<double>(tile_bytes_)));
}

void TiledReader::read(const View& out) {
  const Grid grid(out.box, tile_);
  const auto copy_tile = [&](const Point& position) {
    const Box box = grid.cell(position);
    const auto decode_into = [&](const View& pixels) {
      const TraceSpan span = job_.span(Stage::decode, "tile");
      decode(position, pixels);
      job_.count(&Report::tiles_decoded);
    };
    if (once_ && out.box.contains(box)) return decode_into(out.crop(box));
    cache_.with_tile(
        {id_, position}, tile_bytes_, [&](std::byte* tile) { decode_into(info_.view(tile, box)); },
        [&](std::byte* tile) { copy_pixels(info_.view(tile, box), out); });
  };

  // Threads on neighbouring boxes want the same tiles. Each defers the tiles that another is
  // decoding, so that they decode in parallel instead of waiting.
  std::vector<char> put_off(grid.size());
  job_.parallel_for(grid.size(), [&](Index i, int) {
    put_off[i] = cache_.is_pending({id_, grid.row_major(i)}) ? 1 : 0;
    if (put_off[i] == 0) copy_tile(grid.row_major(i));
  });
  for (Index i = 0; i < grid.size(); ++i) {
    if (put_off[i] != 0) copy_tile(grid.row_major(i));
  }
}

}  // namespace tilewise
