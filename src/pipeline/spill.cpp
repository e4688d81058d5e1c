#include "pipeline/spill.hpp"

#include <unistd.h>

#include <optional>

#include "base/grid.hpp"
#include "pipeline/transfer.hpp"
#include "platform/file.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

// A region stays in memory if the budget is this many times its size.
constexpr Index kBudgetShare = 4;

class MemoryStore final : public SpillStore {
 public:
  MemoryStore(Job& job, const ArrayInfo& info, const Box& region)
      : job_(job), tile_(default_tile(info)), pixels_(info.view(nullptr, region)) {
    job.budget().claim(pixels_.batch_stride);
    job.cost_estimator().add(WorkEstimate::of(WorkKind::copy, info.bytes_in(region)));
  }

  Layout layout() const override { return {.tile = tile_, .work_kind = WorkKind::fresh_memory}; }
  void start() override {
    buffer_ = job_.budget().allocate(pixels_.batch_stride);
    pixels_.data = buffer_.data();
  }
  std::optional<View> direct_view(const Box& box) override { return pixels_.crop(box); }
  void write(const View& pixels) override { copy_pixels(pixels, pixels_); }
  void read(const View& out) override { copy_pixels(pixels_, out); }
  std::optional<View> pixels() const override { return pixels_; }

 private:
  Job& job_;
  Extent tile_;
  View pixels_;
  Buffer buffer_;
};

// Raw tiles, one plane deep, so that any run of a tile's rows is one read. The operating system's
// page cache is their cache.
class ScratchStore final : public SpillStore {
 public:
  ScratchStore(Job& job, const ArrayInfo& info, const Box& region)
      : job_(job),
        info_(info),
        region_(region),
        tile_(plane_tile(info)),
        tile_bytes_(volume(tile_) * info.pixel_bytes()),
        buffers_([this] { return job_.budget().allocate(tile_bytes_); }) {
    job.budget().claim(job.threads() * tile_bytes_);
    job.cost_estimator().add_scratch(tiles_of(region).size() * tile_bytes_);
    job.cost_estimator().add(WorkEstimate::of(WorkKind::read, info.bytes_in(region)));
  }

  Layout layout() const override { return {.tile = tile_, .work_kind = WorkKind::write}; }

  void start() override {
    const Index bytes = tiles_of(region_).size() * tile_bytes_;
    file_ = File::scratch(job_.resources().scratch, bytes);
    if (ftruncate(*file_->descriptor(), bytes) != 0) fail_with_errno(file_->name(), "write");
    job_.count(&Report::scratch_bytes, bytes);
  }

  void write(const View& pixels) override {
    for_each_run(pixels.box, [&](const View& run, Index offset) {
      if (intersect(run.box, region_)[kX] == intersect(run.box, pixels.box)[kX]) {
        copy_pixels(pixels, run);
        file_->write(offset, bytes_at(run.data, run.batch_stride));
        return;
      }
      const View part = pixels.crop(run.box);  // Other columns of this tile are another write's.
      for_each_row(part.box, [&](Index z, Index y) {
        const Index within = run.at(z, y, part.box[kX].begin) - run.data;
        file_->write(offset + within, bytes_at(part.row(z, y), part.row_bytes()));
      });
    });
  }

  void read(const View& out) override {
    for_each_run(out.box, [&](const View& run, Index offset) {
      file_->read(offset, bytes_at(run.data, run.batch_stride));
      copy_pixels(run, out);
    });
  }

 private:
  static Extent plane_tile(ArrayInfo info) {
    info.rank = 2;
    return default_tile(info);
  }

  Grid tiles_of(const Box& box) const { return {box, tile_, region_.origin()}; }

  // For each tile that `box` touches, visits a buffer for the whole rows that it touches, and
  // their place in the file.
  template <class Visit>
  void for_each_run(const Box& box, Visit visit) {
    const Extent counts = tiles_of(region_).counts();
    const Grid grid = tiles_of(box);
    job_.parallel_for(grid.size(), [&](Index i, int) {
      const Point at = grid.row_major(i);
      const Box tile = grid.cell(at);
      const auto buffer = buffers_.acquire();
      const View run = info_.view(buffer->data(), tile.with(kY, intersect(tile[kY], box[kY])));
      const Index number = (at[kZ] * counts[kY] + at[kY]) * counts[kX] + at[kX];
      visit(run, number * tile_bytes_ + (run.box[kY].begin - tile[kY].begin) * run.stride[kY]);
    });
  }

  Job& job_;
  const ArrayInfo& info_;
  Box region_;
  Extent tile_;
  Index tile_bytes_;
  ObjectPool<Buffer> buffers_;
  std::optional<File> file_;
};

class SpillReader final : public Reader {
 public:
  SpillReader(const Array& array, Job& job, const Box& region, std::unique_ptr<SpillStore> store,
              std::string stage)
      : store_(std::move(store)), transfer_(job, array, region, *store_, std::move(stage)) {}

  void start() override { transfer_.run(); }
  void read(const View& out) override { store_->read(out); }
  std::optional<View> peek(const Box& box) override {
    const std::optional<View> pixels = store_->pixels();
    return pixels ? std::optional(pixels->crop(box)) : std::nullopt;
  }

 private:
  std::unique_ptr<SpillStore> store_;
  Transfer transfer_;
};

class SpilledArray final : public Array {
 public:
  SpilledArray(const ArrayPtr& source, Job& job)
      : Array(source->info()),
        spill_(std::make_shared<Spill>(source, open_spilled(*source, job, info().box()))) {}

  std::unique_ptr<Reader> open(Job& /*job*/, const Access& /*access*/) const override {
    return std::make_unique<SharingReader>(spill_);
  }

 private:
  struct Spill {
    ArrayPtr source;
    std::unique_ptr<Reader> reader;
    bool is_started = false;
  };
  struct SharingReader final : Reader {
    explicit SharingReader(std::shared_ptr<Spill> shared) : spill(std::move(shared)) {}
    void start() override {
      if (!std::exchange(spill->is_started, true)) spill->reader->start();
    }
    void read(const View& out) override { spill->reader->read(out); }

    std::shared_ptr<Spill> spill;
  };

  std::shared_ptr<Spill> spill_;
};

}  // namespace

std::unique_ptr<SpillStore> make_spill_store(Job& job, const ArrayInfo& info, const Box& region) {
  const Index room = std::max(kMiB, job.low_memory() ? 0 : job.budget().limit() / kBudgetShare);
  if (region.volume() * info.pixel_bytes() <= room) {
    return std::make_unique<MemoryStore>(job, info, region);
  }
  return std::make_unique<ScratchStore>(job, info, region);
}

std::unique_ptr<Reader> open_spilled(const Array& array, Job& job, const Box& region) {
  return std::make_unique<SpillReader>(
      array, job, region, make_spill_store(job, array.info(), region),
      array.order() == AccessOrder::strips ? "computing" : "reading");
}

ArrayPtr spilled_once(const ArrayPtr& array, Job& job) {
  return std::make_shared<SpilledArray>(array, job);
}

std::unique_ptr<Reader> open_in_memory(const Array& array, Job& job, std::string stage) {
  const Box all = array.info().box();
  return std::make_unique<SpillReader>(
      array, job, all, std::make_unique<MemoryStore>(job, array.info(), all), std::move(stage));
}

std::unique_ptr<Reader> open_any_order(const Array& array, Job& job, const Box& region) {
  return array.order() == AccessOrder::any ? array.open(job, {region})
                                           : open_spilled(array, job, region);
}

}  // namespace tilewise
