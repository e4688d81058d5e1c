#include "objects/methods/blocks.hpp"

#include "base/error.hpp"

namespace tilewise::objects {
namespace {

// These are multiples of the map's tiles. They are fixed, so no result depends on the budget.
constexpr Extent kImageBlock = {1, 512, 512};
constexpr Extent kVolumeBlock = {64, 64, 128};
static_assert(std::max(volume(kImageBlock), volume(kVolumeBlock)) == kMostCorePixels);

class BlockRunner {
 public:
  BlockRunner(Job& job, const BlockMethod& method, const Foreground& foreground, ObjectMap& map,
              Index freed_bytes)
      : job_(job),
        method_(method),
        foreground_(foreground),
        map_(map),
        tiling_(map.tiling()),
        blocks_(tiling_.image(), tiling_.rank() == 3 ? kVolumeBlock : kImageBlock),
        bytes_(method.bytes_for(widest_window()) + Arena::kSlack),
        freed_bytes_(freed_bytes),
        claim_(job.budget().claim(
            std::max<Index>(bytes_ - freed_bytes, 0),
            std::min<Index>(job.threads(), blocks_.size()) * bytes_ - freed_bytes)) {
    constexpr Index kBytesPerEntry = 32;  // In the hash table of a tile's parts.
    job.budget().reserve(job.threads() * tiling_.tile_pixels() * kBytesPerEntry);
  }

  void run() {
    const ScopedThreadLimit workers(static_cast<int>((freed_bytes_ + claim_.granted) / bytes_));
    ObjectPool<Buffer> buffers([&] { return job_.budget().allocate(bytes_); });
    job_.parallel_for(blocks_.size(), [&](Index i, int worker) {
      if (worker == 0)
        job_.report_progress("finding objects",
                             static_cast<double>(i) / static_cast<double>(blocks_.size()));
      const auto buffer = buffers.acquire();
      decode(blocks_[i], Arena(buffer->data()));
    });
  }

 private:
  Box widest_window() const {
    Extent extent = tiling_.grown(blocks_[0], method_.widest_halo).extent();
    for (const int a : kAxes) extent[a] = std::min(extent[a], tiling_.image()[a].size());
    return Box::of(extent);
  }

  bool is_empty(Box box) const {
    for (const int a : kAxes)
      box[a] = {floor_div(box[a].begin, method_.grid[a]), ceil_div(box[a].end, method_.grid[a])};
    return foreground_.is_empty(box);
  }

  void decode(const Box& core, const Arena& arena) {
    const auto [first_halo, range] = method_.first_halo_and_range(foreground_);
    if (is_empty(tiling_.grown(core, range))) return;
    const Index widest = std::ranges::max(method_.widest_halo);
    for (Index halo = first_halo;; halo *= 2) {
      Extent margin = method_.widest_halo;
      for (Index& side : margin) side = std::min(side, ceil_div(side * halo, widest));
      const Block block = {core, intersect(tiling_.grown(core, margin), tiling_.image()),
                           halo >= widest};
      if (const std::optional<BlockObjects> found = method_.decode(foreground_, map_, block, arena))
        return tiling_.for_each_in(core, [&](Index tile) { add(tile, *found); });
      ensure(!block.is_widest, "a method decodes its widest window, or fails");
      job_.check_cancelled();
    }
  }

  void add(Index tile, const BlockObjects& found) {
    const auto content = map_.buffers().acquire();
    content->clear();
    std::unordered_map<std::int32_t, Index> parts;
    const Box box = tiling_[tile];
    for_each_row(box, [&](Index z, Index y) {
      encode_row(found.labels.at({z, y, box[kX].begin}), box[kX].size(),
                 [&](Index x, Index length, std::int32_t label) {
                   const auto [part, is_new] = parts.try_emplace(label, parts.size());
                   if (is_new) content->parts.push_back(found.describe(label));
                   content->add(pack({z - box[kZ].begin, y - box[kY].begin, x}), length,
                                part->second);
                 });
    });
    map_.add(tile, *content);
  }

  Job& job_;
  const BlockMethod& method_;
  const Foreground& foreground_;
  ObjectMap& map_;
  const Tiling& tiling_;
  Grid blocks_;
  Index bytes_;  // For one thread.
  Index freed_bytes_;
  const Claim& claim_;
};

}  // namespace

void use_blocks(BlockMethod method, ObjectSpec& spec) {
  spec.plan = [method = std::move(method)](Job& job, const Foreground& foreground, ObjectMap& map,
                                           Index freed_bytes) {
    return [runner = std::make_shared<BlockRunner>(job, method, foreground, map, freed_bytes)] {
      runner->run();
    };
  };
}

void fail_past_reach(const Point& place, int rank, Index reach, bool can_drop) {
  throw UsageError(option("objects"), "the object at {} is larger than the reach of {} pixels",
                   join(std::vector(place.rbegin(), place.rbegin() + rank)), reach)
      .with_hint("give a larger one, as in reach={}{}", 2 * reach,
                 can_drop ? ", or a max_size that drops it" : "");
}

}  // namespace tilewise::objects
