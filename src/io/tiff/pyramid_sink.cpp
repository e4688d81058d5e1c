// Each tile is encoded on the thread that brings it, and halved. The quarter waits for its
// siblings, and whoever brings the last of them carries on with the parent.

#include <cstring>
#include <map>

#include "backend/cpu/halve.hpp"
#include "core/fail.hpp"
#include "core/grid.hpp"
#include "core/lender.hpp"
#include "io/output_file.hpp"
#include "io/parking.hpp"
#include "io/tiff/container.hpp"
#include "io/tiff/tiff.hpp"

namespace tilewise {
namespace {

using namespace tiff;

constexpr size_t kMostPlainColours = 256;

bool is_plain(const View& tile) {
  const Index pixel = tile.pixel_bytes();
  if (std::memcmp(tile.data, tile.data + pixel, tile.row_bytes() - pixel) != 0) return false;
  for (Index y = 1; y < tile.box[kY].size(); ++y) {
    if (std::memcmp(tile.data, tile.data + y * tile.stride[kY], tile.row_bytes()) != 0)
      return false;
  }
  return true;
}

// Repeats the last column and row over the overhang, so that neither JPEG nor halving sees an edge.
void extend_edges(const View& tile, const Box& inside) {
  const Interval overhang = {inside[kX].end, tile.box[kX].end};
  for (Index y = inside[kY].begin; y < inside[kY].end && !overhang.empty(); ++y) {
    fill_pixels(tile.crop({{tile.box[kZ], {y, y + 1}, overhang}}),
                bytes_at(tile.at(0, y, overhang.begin - 1), tile.pixel_bytes()));
  }
  for (Index y = inside[kY].end; y < tile.box[kY].end; ++y) {
    std::memcpy(tile.row(0, y), tile.row(0, y - 1), tile.row_bytes());
  }
}

class PyramidSink final : public Sink {
 public:
  PyramidSink(Job& job, const ArrayInfo& info, const File& file, const SaveOptions& options)
      : job_(job),
        info_(info),
        file_(file),
        encoding_(info, options, file.name()),
        container_(encoding_, file, job.budget()),
        parking_(job, quarter_bytes(), waiting_quarters()),
        workers_([this] {
          Budget& budget = job_.budget();
          return Worker{{encoding_, budget},
                        budget.allocate(encoding_.tile_bytes()),
                        budget.allocate(quarter_bytes())};
        }) {
    TileEncoder::claim(encoding_, job.budget(), job.threads());
    job.budget().claim(job.threads() * (encoding_.tile_bytes() + quarter_bytes()));
  }

  Layout layout() const override { return {.tile = encoding_.tile(), .whole_tiles = true}; }

  void start() override {
    const Interval size = container_.size_bounds();
    require_space(file_, size.begin);
    if (info_.box().volume() * info_.pixel_bytes() / kUsualCompression > file_.free_space()) {
      job_.warn(text("{}: its disk has only {} free, which may not be enough", file_.name(),
                     format_bytes(file_.free_space())));
    }
    container_.start();
  }

  void write(const View& pixels) override {
    const auto worker = workers_.borrow();
    Point position = {0, pixels.box[kY].begin / encoding_.tile_side,
                      pixels.box[kX].begin / encoding_.tile_side};
    View tile = pixels;
    if (pixels.box != box_of(position)) {
      tile = info_.view(worker->tile.data(), box_of(position));
      copy_pixels(pixels, tile);
    }
    for (int level = 0;; ++level) {
      extend_edges(tile, intersect(tile.box, Box::of(container_.extent(level))));
      const bool plain = is_plain(tile);
      container_.assign(level, position, store(tile, plain, *worker));
      if (level + 1 == container_.level_count()) return;

      const Point parent = {0, position[kY] / 2, position[kX] / 2};
      if (plain) {
        fill_pixels(quarter_of(position, *worker), bytes_at(tile.data, tile.pixel_bytes()));
      } else {
        cpu::halve(tile, quarter_of(position, *worker), info_.labels);
      }
      const std::vector<Quarter> family =
          hand_in(level, parent, {position, parking_.park(quarter_of(*worker))});
      if (family.empty()) return;
      tile = info_.view(worker->tile.data(), box_of(parent));
      for (const Quarter& quarter : family) {
        parking_.collect(quarter.ticket, quarter_of(*worker));
        copy_pixels(quarter_of(quarter.position, *worker), tile);
      }
      position = parent;
    }
  }

  void finish() override {
    ensure(waiting_.empty(), "every tile of a pyramid arrives");
    container_.finish();
  }

 private:
  static constexpr Index kUsualCompression = 4;

  struct Worker {
    TileEncoder encoder;
    Buffer tile;
    Buffer quarter;
  };
  struct Quarter {
    Point position;  // Of the tile that it was made from.
    Parking::Ticket ticket;
  };

  Index quarter_bytes() const { return encoding_.tile_bytes() / 4; }

  // A walk in blocks leaves three quarters a level, for itself and for a thread that lags. Rows and
  // strips leave a row or a column of them.
  Interval waiting_quarters() const {
    const Index in_blocks = Index{6} * container_.level_count() + Index{4} * job_.threads();
    const Extent& counts = container_.counts(0);
    return {job_.frugal() ? 1 : in_blocks, in_blocks + std::min<Index>(2 * counts[kX], 64)};
  }

  Box box_of(const Point& position) const { return Grid({}, encoding_.tile()).cell(position); }

  static std::span<std::byte> quarter_of(const Worker& worker) {
    return bytes_at(worker.quarter.data(), worker.quarter.size());
  }
  // The worker's quarter, placed in the next level.
  View quarter_of(const Point& position, const Worker& worker) const {
    const Index side = encoding_.tile_side / 2;
    return info_.view(worker.quarter.data(), Grid({}, {1, side, side}).cell(position));
  }

  // Returns all of the parent's quarters if this was the last, and none otherwise.
  std::vector<Quarter> hand_in(int level, const Point& parent, const Quarter& quarter) {
    const Index expected =
        Grid(Box::of(container_.counts(level)), {1, 2, 2}).piece(parent).volume();
    const std::lock_guard lock(mutex_);
    const auto family = waiting_.try_emplace({level, parent}).first;
    family->second.push_back(quarter);
    if (std::ssize(family->second) < expected) return {};
    return std::move(waiting_.extract(family).mapped());
  }

  // A tile of one colour is encoded and stored once. Uncompressed tiles are never shared, as
  // programs may change those in place.
  Container::Span store(const View& tile, bool plain, Worker& worker) {
    const auto encode = [&] {
      job_.count(&Report::tiles_encoded);
      return container_.append(worker.encoder.encode(tile));
    };
    if (!encoding_.is_compressed() || !plain) return encode();
    const Pixel colour(tile.data, tile.data + tile.pixel_bytes());
    std::unique_lock lock(plain_mutex_);
    if (const auto known = plain_.find(colour); known != plain_.end()) return known->second;
    if (plain_.size() < kMostPlainColours) return plain_.emplace(colour, encode()).first->second;
    lock.unlock();
    return encode();
  }

  Job& job_;
  const ArrayInfo& info_;
  const File& file_;
  Encoding encoding_;
  Container container_;
  Parking parking_;
  Lender<Worker> workers_;
  std::mutex mutex_;
  std::map<std::pair<int, Point>, std::vector<Quarter>> waiting_;
  std::mutex plain_mutex_;
  std::map<Pixel, Container::Span> plain_;
};

}  // namespace

std::unique_ptr<Sink> make_tiff_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& options) {
  return std::make_unique<PyramidSink>(job, info, file, options);
}

}  // namespace tilewise
