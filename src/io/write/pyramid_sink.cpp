// Each tile is stored and downsampled by the thread that writes it, which gives a quarter of its
// parent on the next level. The thread that adds a parent's last quarter goes on with that parent.

#include "io/write/pyramid_sink.hpp"

#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backend/host_kernels.hpp"
#include "base/error.hpp"
#include "base/grid.hpp"
#include "platform/file.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

// Keeps blocks of one size until they are asked for: in memory as far as the budget allows, and
// beyond that in a scratch file. Thread-safe.
class BlockSpill {
 public:
  using BlockId = Index;

  // Claims memory for `blocks.begin` blocks, and for up to `blocks.end` if there is spare.
  BlockSpill(Job& job, Index block_bytes, Interval blocks)
      : job_(job),
        block_bytes_(block_bytes),
        claim_(job.budget().claim(blocks.begin * block_bytes, blocks.end * block_bytes)) {}

  BlockId put(std::span<const std::byte> block) {
    const BlockId id = find_slot();
    if (id < memory_slots()) {
      std::memcpy(memory_.data() + id * block_bytes_, block.data(), block_bytes_);
    } else {
      overflow_->write((id - memory_slots()) * block_bytes_, block);
    }
    return id;
  }

  // Copies the block out, and frees its slot.
  void take(BlockId id, std::span<std::byte> block) {
    if (id < memory_slots()) {
      std::memcpy(block.data(), memory_.data() + id * block_bytes_, block_bytes_);
    } else {
      overflow_->read((id - memory_slots()) * block_bytes_, block);
    }
    const std::lock_guard lock(mutex_);
    free_.push_back(id);
    std::ranges::push_heap(free_, std::greater{});
  }

 private:
  Index memory_slots() const { return claim_.granted / block_bytes_; }

  BlockId find_slot() {
    const std::lock_guard lock(mutex_);
    if (!free_.empty()) {
      std::ranges::pop_heap(free_, std::greater{});
      const BlockId id = free_.back();
      free_.pop_back();
      return id;
    }
    if (slots_ == 0) memory_ = job_.budget().allocate(claim_.granted);
    if (slots_ >= memory_slots()) {
      if (!overflow_) overflow_ = File::scratch(job_.resources().scratch, block_bytes_);
      job_.count(&Report::scratch_bytes, block_bytes_);
    }
    return slots_++;
  }

  Job& job_;
  Index block_bytes_;
  const Claim& claim_;
  std::mutex mutex_;
  std::vector<BlockId> free_;  // A min-heap, as the low slots are those in memory.
  BlockId slots_ = 0;
  Buffer memory_;
  std::optional<File> overflow_;
};

// Repeats the last pixels over the tile's padding, so that neither JPEG nor downsampling sees an
// edge.
void extend_edges(const View& tile, const Box& inside) {
  if (inside == tile.box) return;
  const Interval padding = {inside[kX].end, tile.box[kX].end};
  for_each_row(tile.box, [&](Index z, Index y) {
    const Index from_z = std::min(z, inside[kZ].end - 1);
    const Index from_y = std::min(y, inside[kY].end - 1);
    if (from_z != z || from_y != y) {
      std::memcpy(tile.row(z, y), tile.row(from_z, from_y), tile.row_bytes());
    } else if (!padding.empty()) {
      fill_pixels(tile.crop({{{{z, z + 1}, {y, y + 1}, padding}}}),
                  bytes_at(tile.at(z, y, padding.begin - 1), tile.pixel_bytes()));
    }
  });
}

class PyramidSink final : public Sink {
 public:
  PyramidSink(Job& job, const ArrayInfo& info, std::unique_ptr<TileStore> store)
      : job_(job),
        info_(info),
        store_(std::move(store)),
        shape_(store_->shape()),
        block_spill_(job, quarter_bytes(), waiting_quarters()),
        workers_([this] {
          return Worker{job_.budget().allocate(tile_bytes()),
                        job_.budget().allocate(quarter_bytes())};
        }) {
    job.budget().claim(job.threads() * (tile_bytes() + quarter_bytes()));
  }

  Layout layout() const override {
    return {.tile = shape_.tile,
            .whole_tiles = true,
            .can_restore = store_->can_restore(),
            .work_kind = store_->work_kind(),
            .encoded_ratio = shape_.levels.size() > 1 ? 4.0 / 3 : 1};
  }
  void start() override { store_->start(); }
  bool restore(const View& tile) override { return store_->restore(position_of(tile), tile); }

  void write(const View& pixels) override {
    const auto worker = workers_.acquire();
    Point position = position_of(pixels);
    View tile = pixels;
    if (pixels.box != box_of(position)) {
      tile = info_.view(worker->tile.data(), box_of(position));
      copy_pixels(pixels, tile);
    }
    for (int level = 0;; ++level) {
      extend_edges(tile, intersect(tile.box, Box::of(shape_.levels[level].extent)));
      const bool constant = is_constant(tile);
      store_->put(level, position, tile, constant);
      if (level + 1 == std::ssize(shape_.levels)) return;

      const Point parent = {position[kZ], position[kY] / 2, position[kX] / 2};
      if (constant) {
        fill_pixels(quarter_of(position, *worker), bytes_at(tile.data, tile.pixel_bytes()));
      } else {
        downsample(tile, quarter_of(position, *worker));
      }
      const std::vector<Quarter> siblings =
          add_quarter(level, parent, {position, block_spill_.put(quarter_of(*worker))});
      if (siblings.empty()) return;
      tile = info_.view(worker->tile.data(), box_of(parent));
      for (const Quarter& quarter : siblings) {
        block_spill_.take(quarter.block, quarter_of(*worker));
        copy_pixels(quarter_of(quarter.position, *worker), tile);
      }
      position = parent;
    }
  }

  void finish() override {
    ensure(waiting_.empty(), "every tile of a pyramid arrives");
    store_->finish();
  }

 private:
  struct Worker {
    Buffer tile;
    Buffer quarter;
  };
  struct Quarter {
    Point position;  // The position of the tile that it was made from.
    BlockSpill::BlockId block;
  };

  void downsample(const View& tile, const View& quarter) const {
    cpu::downsample2x(tile, quarter, info_.labels);
    if (info_.labels) return;
    // A NaN propagates to the quarter, which is quicker to scan. A no-data value does not, so the
    // tile is scanned for those.
    const Validity validity(info_);
    if (cpu::may_hold_invalid(validity, quarter) ||
        (validity.has_markers() && cpu::may_hold_invalid(validity, tile)))
      cpu::downsample2x_valid(validity, tile, quarter);
  }

  Index tile_bytes() const { return volume(shape_.tile) * info_.pixel_bytes(); }
  Index quarter_bytes() const { return tile_bytes() / 4; }

  // Returns the least and the most quarters to hold in memory. A traversal in blocks leaves three
  // waiting on each level, and as many for a thread that lags. Rows and strips leave a whole row or
  // column.
  Interval waiting_quarters() const {
    const Index in_blocks = 6 * std::ssize(shape_.levels) + Index{4} * job_.threads();
    const Extent& counts = shape_.levels.front().counts;
    return {job_.low_memory() ? 1 : in_blocks,
            in_blocks + std::min<Index>(2 * counts[kX] * counts[kZ], 64)};
  }

  Box box_of(const Point& position) const { return Grid({}, shape_.tile).cell(position); }
  Point position_of(const View& tile) const { return Grid(tile.box, shape_.tile).row_major(0); }

  static std::span<std::byte> quarter_of(const Worker& worker) {
    return bytes_at(worker.quarter.data(), worker.quarter.size());
  }
  // The worker's quarter, placed in the next level.
  View quarter_of(const Point& position, const Worker& worker) const {
    const auto [depth, height, width] = shape_.tile;
    return info_.view(worker.quarter.data(),
                      Grid({}, {depth, height / 2, width / 2}).cell(position));
  }

  // Returns all of the parent's quarters if this was the last, and none otherwise.
  std::vector<Quarter> add_quarter(int level, const Point& parent, const Quarter& quarter) {
    const Index expected =
        Grid(Box::of(shape_.levels[level].counts), {1, 2, 2}).clipped_cell(parent).volume();
    const std::lock_guard lock(mutex_);
    const auto siblings = waiting_.try_emplace({level, parent}).first;
    siblings->second.push_back(quarter);
    if (std::ssize(siblings->second) < expected) return {};
    return std::move(waiting_.extract(siblings).mapped());
  }

  Job& job_;
  const ArrayInfo& info_;
  std::unique_ptr<TileStore> store_;
  const PyramidShape& shape_;
  BlockSpill block_spill_;
  ObjectPool<Worker> workers_;
  std::mutex mutex_;
  std::map<std::pair<int, Point>, std::vector<Quarter>> waiting_;
};

}  // namespace

PyramidShape::PyramidShape(const Extent& extent, const Extent& tile_extent, Index count)
    : tile(tile_extent) {
  for (Extent level = extent;;
       level = {level[kZ], ceil_div(level[kY], 2), ceil_div(level[kX], 2)}) {
    const Grid tiles(Box::of(level), tile);
    levels.push_back({level, tiles.counts(), tile_count});
    tile_count += tiles.size();
    if (count > 0 ? std::ssize(levels) == count : tiles.size() == tiles.counts()[kZ]) break;
  }
}

Index PyramidShape::tile_index(int level, const Point& position) const {
  const auto& [extent, counts, first] = levels[level];
  return first + (position[kZ] * counts[kY] + position[kY]) * counts[kX] + position[kX];
}

std::unique_ptr<Sink> make_pyramid_sink(Job& job, const ArrayInfo& info,
                                        std::unique_ptr<TileStore> store) {
  return std::make_unique<PyramidSink>(job, info, std::move(store));
}

}  // namespace tilewise
