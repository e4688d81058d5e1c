#include "core/tiled_reader.hpp"

#include "core/grid.hpp"

namespace tilewise {
namespace {

// Even the smallest cache holds the neighbourhood of the tile in work, if tiles are of usual size.
constexpr Index kNeighbourhoodTiles = 16;
constexpr Index kNeighbourhoodBytes = 4 * kMiB;
// Past this, a cache saves a walk in blocks almost nothing. A sweep needs rows of tiles instead.
constexpr Index kAmpleBytes = 96 * kMiB;
constexpr Index kAmpleTileRows = 4;

TileCache& claim_cache(Job& job, Order order, const Grid& tiles, Index tile_bytes) {
  const Index all = tiles.size() * tile_bytes;
  const Index least =
      job.threads() * tile_bytes + std::min(kNeighbourhoodTiles * tile_bytes, kNeighbourhoodBytes);
  const Index ample = std::max(kAmpleBytes, kAmpleTileRows * tiles.counts()[kX] * tile_bytes);
  return job.cache_for(std::min(least, all), order == Order::any ? std::min(ample, all) : 0);
}

}  // namespace

TiledReader::TiledReader(Job& job, const Array& array, const Extent& tile, const Box& region)
    : job_(job),
      info_(array.info()),
      tile_(tile),
      tile_bytes_(volume(tile) * info_.pixel_bytes()),
      id_(array.id()),
      cache_(claim_cache(job, array.order(), Grid(region, tile),
                         tile_bytes_ + TileCache::kEntryBytes)) {}

void TiledReader::read(const View& out) {
  const Grid grid(out.box, tile_);
  const auto copy_tile = [&](const Point& position) {
    const Box box = grid.cell(position);
    cache_.with_tile(
        {id_, position}, tile_bytes_,
        [&](std::byte* tile) {
          decode(position, info_.view(tile, box));
          job_.count(&Report::tiles_decoded);
        },
        [&](std::byte* tile) { copy_pixels(info_.view(tile, box), out); });
  };

  // Threads on neighbouring boxes want the same tiles. Leaving those in work until last has them
  // decode side by side instead of waiting for each other.
  std::vector<char> put_off(grid.size());
  job_.parallel_for(grid.size(), [&](Index i, int) {
    put_off[i] = cache_.is_pending({id_, grid.in_rows(i)}) ? 1 : 0;
    if (put_off[i] == 0) copy_tile(grid.in_rows(i));
  });
  for (Index i = 0; i < grid.size(); ++i) {
    if (put_off[i] != 0) copy_tile(grid.in_rows(i));
  }
}

}  // namespace tilewise
