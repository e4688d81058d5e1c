// Tiles of any level are appended as they come, and the directories last.

#include <libdeflate.h>

#include <climits>
#include <map>

#include "array/validity.hpp"
#include "io/formats/formats.hpp"
#include "io/formats/tiff/dialects/dialects.hpp"
#include "io/formats/tiff/geo.hpp"
#include "io/formats/tiff/write/encoding.hpp"
#include "io/geo/masked.hpp"
#include "io/metadata/record.hpp"
#include "io/write/output_file.hpp"
#include "io/write/pyramid_sink.hpp"
#include "threads/object_pool.hpp"

namespace tilewise {
namespace {

using namespace tiff;

constexpr size_t kMostConstantTiles = 256;

// JPEG's errors would make no-data pixels valid, so it needs a mask for them too.
std::optional<Validity> mask_for(const ArrayInfo& info, const SaveOptions& options) {
  const bool blurs_no_data = info.no_data && options.compression == Compression::jpeg;
  if (info.rank != 2 || (info.alpha != Alpha::mask && !blurs_no_data)) return std::nullopt;
  Validity mask({.alpha = info.alpha});
  if (blurs_no_data) mask.no_data = info.no_data;
  return mask;
}

ArrayInfo without_markers(ArrayInfo info, const Validity& mask) {
  if (mask.no_data) info.no_data.reset();
  return geo::visible_part(std::move(info));
}

// Packs a tile's validity into bits and deflates those, for one thread at a time.
class MaskEncoder {
 public:
  MaskEncoder(Index tile_size, Budget& budget)
      : deflater_(own_or_throw(libdeflate_alloc_compressor(1), libdeflate_free_compressor)),
        bits_(budget.allocate(bytes_of_bits(tile_size))),
        packed_(budget.allocate(worst_tile_bytes(tile_size))) {}

  // Claims the memory of `count` encoders.
  static void claim(Index tile_size, Budget& budget, int count) {
    constexpr Index kDeflaterBytes = 256 * kKiB;
    budget.claim(count * (bytes_of_bits(tile_size) + worst_tile_bytes(tile_size)));
    budget.reserve(count * kDeflaterBytes);
  }

  static Index worst_tile_bytes(Index tile_size) { return bytes_of_bits(tile_size) + kKiB; }

  static void add_tags(Index tile_size, DirectoryWriter& directory) {
    directory.add_shorts(TIFFTAG_SAMPLESPERPIXEL, {1});
    directory.add_shorts(TIFFTAG_BITSPERSAMPLE, {1});
    directory.add_shorts(TIFFTAG_PHOTOMETRIC, {PHOTOMETRIC_MASK});
    directory.add_shorts(TIFFTAG_PLANARCONFIG, {PLANARCONFIG_CONTIG});
    directory.add_shorts(TIFFTAG_COMPRESSION, {COMPRESSION_ADOBE_DEFLATE});
    directory.add_long(TIFFTAG_TILEWIDTH, tile_size);
    directory.add_long(TIFFTAG_TILELENGTH, tile_size);
  }

  // The result is valid until the next call.
  std::span<const std::byte> encode(const View& tile, const Validity& validity) {
    auto* to = bits_.as<uint8_t>();
    with_type(tile.dtype, [&]<class T>(T) {
      const ValidValues<T> valid(validity, tile.channels);
      for_each_row(tile.box, [&](Index z, Index y) {
        const T* row = tile.row<T>(z, y);
        for (Index x = 0; x < tile.width(); x += CHAR_BIT) {
          unsigned byte = 0;
          for (Index k = x; k < x + CHAR_BIT; ++k)
            byte = byte << 1 | (valid.is_valid(row + k * tile.channels, 0) ? 1U : 0U);
          *to++ = static_cast<uint8_t>(byte);
        }
      });
    });
    const size_t length = libdeflate_zlib_compress(deflater_.get(), bits_.data(), bits_.size(),
                                                   packed_.data(), packed_.size());
    ensure(length > 0, "a deflated mask fits its buffer");
    return bytes_at(packed_.data(), static_cast<Index>(length));
  }

 private:
  static Index bytes_of_bits(Index tile_size) { return tile_size * tile_size / CHAR_BIT; }

  std::shared_ptr<libdeflate_compressor> deflater_;
  Buffer bits_;
  Buffer packed_;
};

class TiffStore final : public TileStore {
 public:
  // `link` is the offset of the previous time point's last next-directory pointer, or 0 for the
  // first time point.
  TiffStore(Job& job, const ArrayInfo& info, const File& file, const SaveOptions& options, bool ome,
            Index& link)
      : job_(job),
        link_(link),
        mask_(ome ? std::nullopt : mask_for(info, options)),
        info_(mask_ ? without_markers(info, *mask_) : info),
        file_(file),
        encoding_(info_, options, ome, file.name()),
        groups_(info_.channels / encoding_.samples),
        shape_(info.extent, encoding_.tile()),
        nested_(ome || info.rank == 3),
        description_(ome ? write_ome(info, encoding_.samples)
                         : record_of(info_, info.position.world().kind != World::Kind::map)),
        appender_(file, worst_size() > Appender::kMaxClassicBytes),
        encoders_([this] { return TileEncoder(encoding_, job_.budget()); }),
        mask_encoders_([this] { return MaskEncoder(encoding_.tile_size, job_.budget()); }) {
    if (std::max(std::ranges::max(info.extent), chunk_count()) > Appender::kMaxClassicBytes) {
      throw UsageError(file.name(), "{} is too large for TIFF", join(info.shape(), " x "))
          .with_hint("write .zarr");
    }
    TileEncoder::claim(encoding_, job.budget(), job.threads());
    if (mask_) MaskEncoder::claim(encoding_.tile_size, job.budget(), job.threads());
    job.budget().claim(2 * chunk_count() * Index{sizeof(Index)});
    job.budget().reserve(shape_.tile_count / info.extent[kZ] * Index{sizeof(uint32_t)});
  }

  const PyramidShape& shape() const override { return shape_; }
  WorkKind work_kind() const override { return encoding_.work_kind; }

  void start() override {
    const Index least = encoding_.is_compressed() ? 0 : encoding_.tile_bytes();
    require_space(
        file_, groups_ * shape_.tile_count * least + chunk_count() * 2 * appender_.offset_bytes());
    warn_if_short_of_space(job_, file_, info_);
    table_ = job_.budget().allocate(2 * chunk_count() * Index{sizeof(Index)});
  }

  void put(int level, const Point& position, const View& tile, bool is_constant) override {
    const auto encoder = encoders_.acquire();
    const auto enter = [&](int group, const Appender::Span& stored) {
      const Index number = group * shape_.tile_count + shape_.tile_index(level, position);
      offsets()[number] = stored.offset;
      lengths()[number] = stored.length;
    };
    for (int group = 0; group < groups_; ++group) {
      enter(group, store(tile.channel_range(group * encoding_.samples, encoding_.samples),
                         is_constant, *encoder));
    }
    if (mask_) enter(groups_, appender_.append(mask_encoders_.acquire()->encode(tile, *mask_)));
  }

  // Each directory names the next, so they are written from the last to the first.
  void finish() override {
    Index next = 0;
    Index last_link = 0;
    for (Index page = info_.extent[kZ] * groups_ - 1; page >= 0; --page) {
      std::vector<Index> below(shape_.levels.size() - 1);
      Index next_level = mask_ ? write_masks() : 0;
      for (auto level = static_cast<int>(below.size()); level > 0; --level)
        below[level - 1] = next_level = directory_for(page, level).write(next_level);
      DirectoryWriter directory = directory_for(page, 0);
      if (nested_ && !below.empty()) directory.add_offsets(TIFFTAG_SUBIFD, below);
      next = directory.write(nested_ ? next : next_level);
      if (last_link == 0) last_link = appender_.end() - appender_.offset_bytes();
    }
    appender_.chain(std::exchange(link_, last_link), next);
  }

 private:
  // The mask's tiles follow those of the last group.
  Index chunk_count() const { return (groups_ + (mask_ ? 1 : 0)) * shape_.tile_count; }
  std::span<Index> offsets() const {
    return {table_.as<Index>(), static_cast<size_t>(chunk_count())};
  }
  std::span<Index> lengths() const { return {offsets().end(), offsets().size()}; }

  Index worst_size() const {
    const Index directories = info_.extent[kZ] * groups_ * std::ssize(shape_.levels);
    const Index masks =
        mask_ ? shape_.tile_count * MaskEncoder::worst_tile_bytes(encoding_.tile_size) : 0;
    const Index once = kMiB + masks + georeference_bytes(info_) + std::ssize(description_) +
                       (info_.icc_profile ? std::ssize(*info_.icc_profile) : 0);
    const Index each = groups_ * shape_.tile_count * encoding_.worst_tile_bytes() +
                       chunk_count() * 16 + directories * (kKiB + Index{6} * encoding_.samples);
    return info_.time.count * each + once;
  }

  // A tile of one colour is encoded and stored once. Uncompressed tiles are never shared, as
  // programs may change those in place.
  Appender::Span store(const View& tile, bool is_constant, TileEncoder& encoder) {
    const auto encode = [&] {
      job_.count(&Report::tiles_encoded);
      return appender_.append(encoder.encode(tile));
    };
    if (!encoding_.is_compressed() || !is_constant) return encode();
    const Pixel colour(tile.data, tile.data + tile.pixel_bytes());
    std::unique_lock lock(constant_tiles_mutex_);
    if (const auto known = constant_tiles_.find(colour); known != constant_tiles_.end())
      return known->second;
    if (constant_tiles_.size() < kMostConstantTiles)
      return constant_tiles_.emplace(colour, encode()).first->second;
    lock.unlock();
    return encode();
  }

  // Begins a directory with the size and the tiles of one level of a group.
  DirectoryWriter tiles_of(Index group, Index z, int level, int kind) {
    const auto& [extent, counts, first_tile] = shape_.levels[level];
    DirectoryWriter directory(appender_);
    directory.add_long(TIFFTAG_SUBFILETYPE, kind | (level == 0 ? 0 : FILETYPE_REDUCEDIMAGE));
    directory.add_long(TIFFTAG_IMAGEWIDTH, extent[kX]);
    directory.add_long(TIFFTAG_IMAGELENGTH, extent[kY]);
    const Index first = group * shape_.tile_count + shape_.tile_index(level, {z, 0, 0});
    directory.add_offsets(TIFFTAG_TILEOFFSETS, offsets().subspan(first, counts[kY] * counts[kX]));
    directory.add_offsets(TIFFTAG_TILEBYTECOUNTS,
                          lengths().subspan(first, counts[kY] * counts[kX]));
    return directory;
  }

  // Writes the masks' directories, which follow all levels of the image. Returns the offset of the
  // first.
  Index write_masks() {
    Index next = 0;
    for (auto level = static_cast<int>(shape_.levels.size()) - 1; level >= 0; --level) {
      DirectoryWriter directory = tiles_of(groups_, 0, level, FILETYPE_MASK);
      MaskEncoder::add_tags(encoding_.tile_size, directory);
      next = directory.write(next);
    }
    return next;
  }

  DirectoryWriter directory_for(Index page, int level) {
    DirectoryWriter directory = tiles_of(page % groups_, page / groups_, level, 0);
    encoding_.add_tags(directory);
    // A map's pixels are too large for a resolution, and its georeference has their size.
    const bool on_map = info_.position.world().kind == World::Kind::map;
    if (info_.spacing()[kY] > 0 && info_.spacing()[kX] > 0 && !on_map) {
      const double micrometres_per_cm = std::ldexp(1e4, -level);
      directory.add_rationals(TIFFTAG_XRESOLUTION, {micrometres_per_cm / info_.spacing()[kX]});
      directory.add_rationals(TIFFTAG_YRESOLUTION, {micrometres_per_cm / info_.spacing()[kY]});
      directory.add_shorts(TIFFTAG_RESOLUTIONUNIT, {RESUNIT_CENTIMETER});
    }
    if (page == 0 && link_ == 0) write_no_data(info_, directory);
    if (page > 0 || level > 0 || link_ > 0) return directory;
    directory.add_text(TIFFTAG_SOFTWARE, "tilewise");
    directory.add_text(TIFFTAG_IMAGEDESCRIPTION, description_);
    if (const auto& profile = info_.icc_profile)
      directory.add(TIFFTAG_ICCPROFILE, TIFF_UNDEFINED, std::ssize(*profile), *profile);
    write_georeference(encoding_, directory);
    return directory;
  }

  Job& job_;
  Index& link_;
  std::optional<Validity> mask_;  // What GDAL's mask directories hold, and `info_` leaves out.
  ArrayInfo info_;
  const File& file_;
  Encoding encoding_;
  int groups_;  // Pages per z plane.
  PyramidShape shape_;
  bool nested_;  // Levels are SubIFDs.
  std::string description_;
  Appender appender_;
  ObjectPool<TileEncoder> encoders_;
  ObjectPool<MaskEncoder> mask_encoders_;
  Buffer table_;
  std::mutex constant_tiles_mutex_;
  std::map<Pixel, Appender::Span> constant_tiles_;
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
