#include "transform/filter_cache.hpp"

#include "array/sink.hpp"
#include "pipeline/tiled_reader.hpp"

namespace tilewise {
namespace {

constexpr double kMaxUncachedReads = 3;

// How often the filters that this thread is opening read each pixel of their innermost source.
thread_local double reads_per_pixel = 1;

// Readers do not share their tiles, as those hold only one region.
class CachedFilter final : public TiledReader {
 public:
  CachedFilter(Job& job, const ArrayInfo& info, const Access& access, const Extent& tile,
               std::unique_ptr<Reader> filter)
      : TiledReader(job, Source{info, tile}, access, WorkKind::copy),
        region_(access.region),
        filter_(std::move(filter)) {}

  void start() override { filter_->start(); }
  std::optional<Pixel> constant_value(const Box& box) override {
    return filter_->constant_value(box);
  }

 private:
  void decode(const Point& /*position*/, const View& pixels) override {
    filter_->read(pixels.crop(region_));
  }

  Box region_;
  std::unique_ptr<Reader> filter_;
};

}  // namespace

std::unique_ptr<Reader> open_filter(Job& job, const ArrayInfo& info, const Access& access,
                                    double overlap, const OpenReader& open,
                                    std::optional<Extent> tile) {
  struct Restore {
    double reads = reads_per_pixel;
    ~Restore() { reads_per_pixel = reads; }
  } const outer;
  if (!tile && outer.reads > kMaxUncachedReads) tile = default_tile(info);
  reads_per_pixel = (tile ? 1 : outer.reads) * overlap;
  std::unique_ptr<Reader> filter = open(job, access);
  if (!tile) return filter;
  return std::make_unique<CachedFilter>(job, info, access, *tile, std::move(filter));
}

}  // namespace tilewise
