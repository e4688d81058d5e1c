#include "io/read/chunked_array.hpp"

#include <numeric>
#include <ranges>

#include "base/grid.hpp"
#include "io/decode_errors.hpp"
#include "io/read/channel_runs.hpp"
#include "pipeline/tiled_reader.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

struct Selection {
  std::shared_ptr<const ChunkStore> store;
  std::string letters;
  Index time;
  std::vector<int> channels;  // The store's channel for each channel of the array.
  CorruptionPolicy corruption;
};

class ChunkReader final : public TiledReader {
 public:
  ChunkReader(Job& job, const Array& array, const Selection& selection, const Access& access)
      : TiledReader(job, array, access, decoding_work_kind(selection.store->codecs)),
        job_(job),
        info_(array.info()),
        selection_(selection),
        store_(*selection.store),
        axes_(selection.letters, store_.shape, store_.name),
        parts_(channel_runs(selection.channels, axes_.of('c', store_.chunk, 1))),
        scratches_([this] {
          return ChunkStore::Scratch{{job_.budget(), store_.chunk_bytes(), store_.type.bytes()}};
        }) {
    ChunkCodec::claim(job.budget(), store_.chunk_bytes(), job.threads());
    job.budget().reserve(store_.held_bytes());
    if (InputWatch* watch = InputWatch::current(); watch != nullptr && !access.region.empty())
      store_.watch(chunks_in(access.region, array.tile().value(), watch->covers_all_times()),
                   *watch);
  }

 private:
  std::vector<Interval> chunks_in(const Box& region, const Extent& tile, bool all_times) const {
    const Grid tiles(region, tile);
    const std::vector<Index> begins = chunk_at(tiles.row_major(0), parts_.begin()->first);
    const std::vector<Index> lasts =
        chunk_at(tiles.row_major(tiles.size() - 1), parts_.rbegin()->first);
    std::vector<Interval> ranges(begins.size());
    for (size_t dim = 0; dim < ranges.size(); ++dim) {
      ranges[dim] = all_times && selection_.letters[dim] == 't'
                        ? Interval{0, ceil_div(store_.shape[dim], store_.chunk[dim])}
                        : Interval{begins[dim], lasts[dim] + 1};
    }
    return ranges;
  }

  void decode(const Point& position, const View& pixels) override {
    const View inside = pixels.crop(info_.box());
    try {
      const auto scratch = scratches_.acquire();
      for (const auto& [part, runs] : parts_)
        copy(store_.load(chunk_at(position, part), *scratch), runs, inside);
    } catch (const Error& error) {
      selection_.corruption.report(job_, pixels.box, info_.rank, error);
      fill_pixels(inside, make_pixel(info_.dtype, info_.channels, info_.background));
    }
  }

  std::vector<Index> chunk_at(const Point& position, Index channel_part) const {
    std::vector<Index> at(store_.shape.size());
    for (size_t dim = 0; dim < at.size(); ++dim) {
      const char letter = selection_.letters[dim];
      for (const int a : kAxes) at[dim] = letter == kAxisNames[a] ? position[a] : at[dim];
      if (letter == 'c') at[dim] = channel_part;
      if (letter == 't') at[dim] = selection_.time / store_.chunk[dim];
    }
    return at;
  }

  void copy(const std::byte* chunk, std::span<const ChannelRun> runs, const View& out) const {
    StoredPixels from{.type = store_.type, .channel_stride = axes_.of('c', store_.strides, 0)};
    for (const int a : kAxes) from.stride[a] = axes_.of(kAxisNames[a], store_.strides, 0);
    const Index time_offset =
        selection_.time % axes_.of('t', store_.chunk, 1) * axes_.of('t', store_.strides, 0);
    for (const ChannelRun& run : runs) {
      const View to = out.channel_range(run.to, run.count);
      if (chunk == nullptr) {
        fill_pixels(to, make_pixel(to.dtype, to.channels, {&store_.fill, 1}));
        continue;
      }
      from.first = chunk + time_offset + run.from * from.channel_stride;
      convert_stored(from, to);
    }
  }

  Job& job_;
  const ArrayInfo& info_;
  const Selection& selection_;
  const ChunkStore& store_;
  Axes axes_;
  ChannelParts parts_;
  ObjectPool<ChunkStore::Scratch> scratches_;
};

class ChunkedArray final : public Array {
 public:
  ChunkedArray(ArrayInfo described, Selection selection)
      : Array(std::move(described)), selection_(std::move(selection)) {
    const ChunkStore& store = *selection_.store;
    const Axes axes(selection_.letters, store.shape, store.name);
    for (const int a : kAxes)
      tile_[a] = std::min(axes.of(kAxisNames[a], store.chunk, 1), info().extent[a]);
  }

  AccessOrder order() const override { return order_for_tiles(info(), tile_); }
  std::optional<Extent> tile() const override { return tile_; }

  ArrayPtr with_channels(std::span<const int> channels, const ArrayInfo& described) const override {
    Selection fewer = selection_;
    fewer.channels = channels_at(selection_.channels, channels);
    return std::make_shared<ChunkedArray>(described, std::move(fewer));
  }

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    return std::make_unique<ChunkReader>(job, *this, selection_, access);
  }

 private:
  Selection selection_;
  Extent tile_{};
};

}  // namespace

void ChunkStore::lay_out(std::vector<Index> order) {
  if (order.empty()) {
    order.resize(shape.size());
    std::iota(order.begin(), order.end(), 0);
  }
  if (chunk.size() != shape.size() || std::ranges::any_of(chunk, [](Index n) { return n < 1; }))
    throw InputError("its chunks do not match its shape");
  auto bytes = static_cast<double>(type.bytes());
  for (const Index dim : chunk) bytes *= static_cast<double>(dim);
  check_chunk_bytes(bytes, name);
  strides.resize(chunk.size());
  Index stride = type.bytes();
  for (const Index dim : std::views::reverse(order))
    strides[dim] = std::exchange(stride, stride * chunk[dim]);
}

Index ChunkStore::chunk_bytes() const {
  return std::reduce(chunk.begin(), chunk.end(), type.bytes(), std::multiplies{});
}

ArrayPtr chunked_array(std::shared_ptr<const ChunkStore> store, const Axes& axes, Index time,
                       ArrayInfo info, bool skip_damaged) {
  CorruptionPolicy corruption{store->name, "chunk", skip_damaged};
  Selection selection{std::move(store), axes.letters(), time, all_channels(info.channels),
                      std::move(corruption)};
  return std::make_shared<ChunkedArray>(std::move(info), std::move(selection));
}

AccessOrder order_for_tiles(const ArrayInfo& info, const Extent& tile) {
  constexpr Index kWidestSmall = 512;
  constexpr Index kFewAcross = 4;
  constexpr Index kElongated = 8;
  const Index across = ceil_div(info.extent[kX], tile[kX]);
  const bool costly = info.rank == 3 ? across <= kFewAcross : tile[kX] > kElongated * tile[kY];
  return tile[kZ] == 1 && tile[kX] > kWidestSmall && costly ? AccessOrder::rows : AccessOrder::any;
}

}  // namespace tilewise
