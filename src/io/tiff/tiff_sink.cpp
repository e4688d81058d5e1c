// Tiles of any level are appended as they come, and the directories last.

#include <map>

#include "core/lender.hpp"
#include "io/output_file.hpp"
#include "io/pyramid_sink.hpp"
#include "io/record.hpp"
#include "io/tiff/encoding.hpp"
#include "io/tiff/geo.hpp"
#include "io/tiff/ome.hpp"
#include "io/tiff/rates.hpp"
#include "io/tiff/tiff.hpp"

namespace tilewise {
namespace {

using namespace tiff;

constexpr size_t kMostPlainColours = 256;

class TiffStore final : public TileStore {
 public:
  // `link` is where the last directory of the time point before names the next. 0 for the first.
  TiffStore(Job& job, const ArrayInfo& info, const File& file, const SaveOptions& options, bool ome,
            Index& link)
      : job_(job),
        link_(link),
        info_(info),
        file_(file),
        encoding_(info, options, ome, file.name()),
        groups_(info.channels / encoding_.samples),
        shape_(info.extent, encoding_.tile()),
        nested_(ome || info.rank == 3),
        description_(ome ? write_ome(info, encoding_.samples)
                         : record_of(info, info.placement.world().kind != World::Kind::map)),
        appender_(file, worst_size() > Appender::kLargestClassic),
        encoders_([this] { return TileEncoder(encoding_, job_.budget()); }) {
    if (std::max(std::ranges::max(info.extent), chunk_count()) > Appender::kLargestClassic) {
      fail(Fault::usage, "{}: {} is too large for TIFF; write .zarr", file.name(),
           join(info.shape(), " x "));
    }
    TileEncoder::claim(encoding_, job.budget(), job.threads());
    job.budget().claim(2 * chunk_count() * Index{sizeof(Index)});
    job.budget().reserve(shape_.tile_count / info.extent[kZ] * Index{sizeof(uint32_t)});
  }

  const PyramidShape& shape() const override { return shape_; }
  Rate rate() const override { return encoding_rate(encoding_.compression); }

  void start() override {
    const Index least = encoding_.is_compressed() ? 0 : encoding_.tile_bytes();
    require_space(file_, chunk_count() * (least + 2 * appender_.word()));
    warn_if_short_of_space(job_, file_, info_);
    table_ = job_.budget().allocate(2 * chunk_count() * Index{sizeof(Index)});
  }

  void put(int level, const Point& position, const View& tile, bool plain) override {
    const auto encoder = encoders_.borrow();
    for (int group = 0; group < groups_; ++group) {
      const auto [offset, length] =
          store(tile.channel_range(group * encoding_.samples, encoding_.samples), plain, *encoder);
      const Index number = group * shape_.tile_count + shape_.number_of(level, position);
      offsets()[number] = offset;
      lengths()[number] = length;
    }
  }

  // Each directory names the next, so they are written from the last to the first.
  void finish() override {
    Index next = 0;
    Index last_link = 0;
    for (Index page = info_.extent[kZ] * groups_ - 1; page >= 0; --page) {
      std::vector<Index> below(shape_.levels.size() - 1);
      Index next_level = 0;
      for (auto level = static_cast<int>(below.size()); level > 0; --level)
        below[level - 1] = next_level = directory_for(page, level).write(next_level);
      DirectoryWriter directory = directory_for(page, 0);
      if (nested_ && !below.empty()) directory.add_words(TIFFTAG_SUBIFD, below);
      next = directory.write(nested_ ? next : next_level);
      if (last_link == 0) last_link = appender_.end() - appender_.word();
    }
    appender_.chain(std::exchange(link_, last_link), next);
  }

 private:
  Index chunk_count() const { return groups_ * shape_.tile_count; }
  std::span<Index> offsets() const {
    return {table_.as<Index>(), static_cast<size_t>(chunk_count())};
  }
  std::span<Index> lengths() const { return {offsets().end(), offsets().size()}; }

  Index worst_size() const {
    const Index directories = info_.extent[kZ] * groups_ * std::ssize(shape_.levels);
    const Index once =
        kMiB + std::ssize(description_) + (info_.icc_profile ? std::ssize(*info_.icc_profile) : 0);
    const Index each = chunk_count() * (encoding_.worst_tile_bytes() + 16) +
                       directories * (kKiB + Index{6} * encoding_.samples);
    return info_.time.count * each + once;
  }

  // A tile of one colour is encoded and stored once. Uncompressed tiles are never shared, as
  // programs may change those in place.
  Appender::Span store(const View& tile, bool plain, TileEncoder& encoder) {
    const auto encode = [&] {
      job_.count(&Report::tiles_encoded);
      return appender_.append(encoder.encode(tile));
    };
    if (!encoding_.is_compressed() || !plain) return encode();
    const Pixel colour(tile.data, tile.data + tile.pixel_bytes());
    std::unique_lock lock(plain_mutex_);
    if (const auto known = plain_.find(colour); known != plain_.end()) return known->second;
    if (plain_.size() < kMostPlainColours) return plain_.emplace(colour, encode()).first->second;
    lock.unlock();
    return encode();
  }

  DirectoryWriter directory_for(Index page, int level) {
    const auto& [extent, counts, first_tile] = shape_.levels[level];
    DirectoryWriter directory(appender_);
    directory.add_long(TIFFTAG_SUBFILETYPE, level == 0 ? 0 : FILETYPE_REDUCEDIMAGE);
    directory.add_long(TIFFTAG_IMAGEWIDTH, extent[kX]);
    directory.add_long(TIFFTAG_IMAGELENGTH, extent[kY]);
    encoding_.add_tags(directory);
    const Index first =
        page % groups_ * shape_.tile_count + shape_.number_of(level, {page / groups_, 0, 0});
    directory.add_words(TIFFTAG_TILEOFFSETS, offsets().subspan(first, counts[kY] * counts[kX]));
    directory.add_words(TIFFTAG_TILEBYTECOUNTS, lengths().subspan(first, counts[kY] * counts[kX]));
    // A map's pixels are too large for a resolution, and its georeference has their size.
    const bool on_map = info_.placement.world().kind == World::Kind::map;
    if (info_.spacing()[kY] > 0 && info_.spacing()[kX] > 0 && !on_map) {
      const double micrometres_per_cm = std::ldexp(1e4, -level);
      directory.add_rationals(TIFFTAG_XRESOLUTION, {micrometres_per_cm / info_.spacing()[kX]});
      directory.add_rationals(TIFFTAG_YRESOLUTION, {micrometres_per_cm / info_.spacing()[kY]});
      directory.add_shorts(TIFFTAG_RESOLUTIONUNIT, {RESUNIT_CENTIMETER});
    }
    if (page > 0 || level > 0 || link_ > 0) return directory;
    directory.add_text(TIFFTAG_SOFTWARE, "tilewise");
    directory.add_text(TIFFTAG_IMAGEDESCRIPTION, description_);
    if (const auto& profile = info_.icc_profile)
      directory.add(TIFFTAG_ICCPROFILE, TIFF_UNDEFINED, std::ssize(*profile), *profile);
    write_georeference(info_, directory);
    return directory;
  }

  Job& job_;
  Index& link_;
  const ArrayInfo& info_;
  const File& file_;
  Encoding encoding_;
  int groups_;  // The pages of a plane.
  PyramidShape shape_;
  bool nested_;  // Levels are SubIFDs.
  std::string description_;
  Appender appender_;
  Lender<TileEncoder> encoders_;
  Buffer table_;
  std::mutex plain_mutex_;
  std::map<Pixel, Appender::Span> plain_;
};

SinkMaker writer_of(const ArrayInfo& info, const File& file, const SaveOptions& options, bool ome) {
  return [&, ome, link = std::make_shared<Index>()](Job& job, Index /*time*/) {
    return make_pyramid_sink(job, info,
                             std::make_unique<TiffStore>(job, info, file, options, ome, *link));
  };
}

}  // namespace

SinkMaker tiff_writer(const ArrayInfo& info, const File& file, const SaveOptions& options) {
  return writer_of(info, file, options, false);
}

SinkMaker ome_tiff_writer(const ArrayInfo& info, const File& file, const SaveOptions& options) {
  return writer_of(info, file, options, true);
}

}  // namespace tilewise
