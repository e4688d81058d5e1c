#include "io/tiff/container.hpp"

#include <fcntl.h>
#include <tiff.h>

#include <bit>
#include <map>

#include "core/fail.hpp"
#include "core/grid.hpp"
#include "io/tiff/description.hpp"

namespace tilewise::tiff {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr Index kHeaderBytes = 16;
constexpr Index kLargestClassic = UINT32_MAX;
// The kernel is asked to start writing this often, so that the last sync has little left to do.
constexpr Index kWritebackBytes = 32 * kMiB;

using Bytes = std::vector<std::byte>;

void put(Bytes& bytes, Index value, Index width) {
  const auto low = bytes_at(&value, width);
  bytes.insert(bytes.end(), low.begin(), low.end());
}

}  // namespace

// Writes values that do not fit an entry as they come, and the entries at the end.
class Container::Directory {
 public:
  explicit Directory(Container& owner) : owner_(owner), word_(owner.big_ ? 8 : 4) {}

  void add(int tag, TIFFDataType type, Index count, std::span<const std::byte> values) {
    Bytes& entry = entries_[tag];
    put(entry, tag, 2);
    put(entry, type, 2);
    put(entry, count, word_);
    if (std::ssize(values) > word_) return put(entry, append_aligned(values), word_);
    entry.insert(entry.end(), values.begin(), values.end());
    entry.resize(4 + 2 * word_);
  }

  void add_shorts(int tag, const std::vector<int>& values) {
    Bytes bytes;
    for (const int value : values) put(bytes, value, 2);
    add(tag, TIFF_SHORT, std::ssize(values), bytes);
  }

  void add_long(int tag, Index value) { add(tag, TIFF_LONG, 1, bytes_at(&value, 4)); }

  void add_text(int tag, std::string value) {
    add(tag, TIFF_ASCII, std::ssize(value) + 1, bytes_at(value.data(), std::ssize(value) + 1));
  }

  void add_rationals(int tag, const std::vector<double>& values) {
    Bytes bytes;
    for (const double value : values) {
      const double denominator = std::floor(std::clamp(kLargestClassic / (value + 1), 1.0, 1e9));
      put(bytes, std::llround(std::min<double>(value * denominator, kLargestClassic)), 4);
      put(bytes, std::llround(denominator), 4);
    }
    add(tag, TIFF_RATIONAL, std::ssize(values), bytes);
  }

  void add_column(int tag, std::span<const Span> spans, Index Span::* member) {
    Bytes bytes;
    bytes.reserve(spans.size() * word_);
    for (const Span& span : spans) put(bytes, span.*member, word_);
    add(tag, owner_.big_ ? TIFF_LONG8 : TIFF_LONG, std::ssize(spans), bytes);
  }

  // Returns the directory's offset.
  Index write(Index next_directory) {
    Bytes bytes;
    put(bytes, std::ssize(entries_), owner_.big_ ? 8 : 2);
    for (const auto& [tag, entry] : entries_) bytes.insert(bytes.end(), entry.begin(), entry.end());
    put(bytes, next_directory, word_);
    return append_aligned(bytes);
  }

 private:
  Index append_aligned(std::span<const std::byte> bytes) {
    owner_.end_ = round_up(owner_.end_, word_);
    return owner_.append(bytes).offset;
  }

  Container& owner_;
  Index word_;
  std::map<int, Bytes> entries_;  // TIFF wants them sorted by tag.
};

Container::Container(const Encoding& encoding, const File& file, Budget& budget)
    : encoding_(encoding), file_(file), budget_(budget) {
  for (Extent extent = encoding.info.extent;;
       extent = {1, ceil_div(extent[kY], 2), ceil_div(extent[kX], 2)}) {
    const Grid tiles(Box::of(extent), encoding.tile());
    levels_.push_back({extent, tiles.counts(), tile_count_});
    tile_count_ += tiles.size();
    if (tiles.size() == 1) break;
  }
  if (std::ranges::max(encoding.info.extent) > kLargestClassic || tile_count_ > kLargestClassic) {
    fail(Fault::usage, "{}: {} is too large for TIFF; write .npy", file.name(),
         join(encoding.info.shape(), " x "));
  }
  big_ = size_bounds().end > kLargestClassic;
  budget.claim(tile_count_ * Index{sizeof(Span)});
  budget.reserve(tile_count_ * Index{sizeof(Index)});  // One column of it, while it is written.
}

Interval Container::size_bounds() const {
  const auto& profile = encoding_.info.icc_profile;
  const Index tags = 4 * kMiB + (profile ? std::ssize(*profile) : 0);
  const Index least = encoding_.compression == COMPRESSION_NONE ? encoding_.tile_bytes() : 0;
  return {tile_count_ * (least + 8), tile_count_ * (encoding_.worst_tile_bytes() + 16) + tags};
}

void Container::start() {
  spans_ = budget_.allocate(tile_count_ * Index{sizeof(Span)});
  end_ = kHeaderBytes;
}

Container::Span Container::append(std::span<const std::byte> bytes) {
  const Span span = {end_.fetch_add(std::ssize(bytes)), std::ssize(bytes)};
  file_.write(span.offset, bytes);
  if (span.offset / kWritebackBytes != (span.offset + span.length) / kWritebackBytes) {
    sync_file_range(*file_.descriptor(), 0,
                    span.offset - span.offset % kWritebackBytes + kWritebackBytes / 2,
                    SYNC_FILE_RANGE_WRITE);
  }
  return span;
}

void Container::assign(int level, const Point& tile, Span span) {
  const LevelTable& table = levels_[level];
  spans_.as<Span>()[table.first_tile + tile[kY] * table.counts[kX] + tile[kX]] = span;
}

void Container::finish() {
  Index first = 0;
  for (int level = level_count() - 1; level >= 0; --level) {
    Directory directory(*this);
    add_image_tags(directory, level);
    add_tile_tags(directory, level);
    first = directory.write(first);
  }
  ensure(big_ || end_ <= kLargestClassic, "a classic TIFF stays under 4 GiB");
  Bytes header;
  put(header, TIFF_LITTLEENDIAN, 2);
  put(header, big_ ? TIFF_VERSION_BIG : TIFF_VERSION_CLASSIC, 2);
  if (big_) put(header, sizeof(Index), 4);
  put(header, first, big_ ? 8 : 4);
  file_.write(0, header);
}

void Container::add_image_tags(Directory& directory, int level) const {
  const ArrayInfo& info = encoding_.info;
  directory.add_long(TIFFTAG_SUBFILETYPE, level == 0 ? 0 : FILETYPE_REDUCEDIMAGE);
  directory.add_long(TIFFTAG_IMAGEWIDTH, extent(level)[kX]);
  directory.add_long(TIFFTAG_IMAGELENGTH, extent(level)[kY]);
  directory.add_shorts(TIFFTAG_SAMPLESPERPIXEL, {info.channels});
  directory.add_shorts(TIFFTAG_BITSPERSAMPLE,
                       std::vector<int>(info.channels, 8 * size_of(info.dtype)));
  directory.add_shorts(TIFFTAG_SAMPLEFORMAT,
                       std::vector<int>(info.channels, encoding_.sample_format));
  directory.add_shorts(TIFFTAG_PHOTOMETRIC, {encoding_.photometric});
  std::vector<int> extras(info.channels -
                          (encoding_.photometric == PHOTOMETRIC_MINISBLACK ? 1 : 3));
  if (info.alpha != Alpha::none && !extras.empty()) {
    extras.back() = info.alpha == Alpha::straight ? EXTRASAMPLE_UNASSALPHA : EXTRASAMPLE_ASSOCALPHA;
  }
  if (!extras.empty()) directory.add_shorts(TIFFTAG_EXTRASAMPLES, extras);

  if (info.spacing[kY] > 0 && info.spacing[kX] > 0) {
    const double micrometres_per_cm = std::ldexp(1e4, -level);
    directory.add_rationals(TIFFTAG_XRESOLUTION, {micrometres_per_cm / info.spacing[kX]});
    directory.add_rationals(TIFFTAG_YRESOLUTION, {micrometres_per_cm / info.spacing[kY]});
    directory.add_shorts(TIFFTAG_RESOLUTIONUNIT, {RESUNIT_CENTIMETER});
  }
  if (level > 0) return;
  directory.add_text(TIFFTAG_SOFTWARE, "tilewise");
  directory.add_text(TIFFTAG_IMAGEDESCRIPTION, describe(info));
  if (const auto& profile = info.icc_profile) {
    directory.add(TIFFTAG_ICCPROFILE, TIFF_UNDEFINED, std::ssize(*profile), *profile);
  }
}

void Container::add_tile_tags(Directory& directory, int level) {
  directory.add_shorts(TIFFTAG_PLANARCONFIG, {PLANARCONFIG_CONTIG});
  directory.add_shorts(TIFFTAG_COMPRESSION, {encoding_.compression});
  if (encoding_.predictor != PREDICTOR_NONE)
    directory.add_shorts(TIFFTAG_PREDICTOR, {encoding_.predictor});
  if (encoding_.photometric == PHOTOMETRIC_YCBCR) {
    const int step = JpegEncoder::subsamples(encoding_.quality) ? 2 : 1;
    directory.add_shorts(TIFFTAG_YCBCRSUBSAMPLING, {step, step});
    directory.add_rationals(TIFFTAG_REFERENCEBLACKWHITE, {0, 255, 128, 255, 128, 255});
  }
  directory.add_long(TIFFTAG_TILEWIDTH, encoding_.tile_side);
  directory.add_long(TIFFTAG_TILELENGTH, encoding_.tile_side);
  const std::span<const Span> spans(spans_.as<Span>() + levels_[level].first_tile,
                                    volume(counts(level)));
  directory.add_column(TIFFTAG_TILEOFFSETS, spans, &Span::offset);
  directory.add_column(TIFFTAG_TILEBYTECOUNTS, spans, &Span::length);
}

}  // namespace tilewise::tiff
