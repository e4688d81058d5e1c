#include "io/formats/tiff/stack.hpp"

#include "io/codecs/codecs.hpp"
#include "io/read/chunked_array.hpp"

namespace tilewise::tiff {
namespace {

// Larger strips are decoded row by row, where the codec can.
constexpr Index kLargestWholeStrip = 4 * kMiB;
// Uncompressed rows are read in pieces of this size, whatever their strips.
constexpr Index kPlainStripBytes = 256 * kKiB;

std::optional<Extent> tile_of(const Page::Format& format) {
  if (format.tiled) return format.chunk;
  if (format.decoding == Decoding::none) {
    const Index rows = ceil_div(kPlainStripBytes, format.row_bytes());
    return Extent{1, std::min(rows, format.extent[kY]), format.extent[kX]};
  }
  const bool divisible = format.decoding == Decoding::libtiff ||
                         (format.decoding == Decoding::jpeg && format.bits == 8);
  if (divisible && !format.corrected && format.bytes_in_rows(format.chunk[kY]) > kLargestWholeStrip)
    return std::nullopt;
  return format.chunk;
}

class StackArray final : public Array {
 public:
  StackArray(ArrayInfo info, ReadRequest reading, std::vector<int> channels)
      : Array(std::move(info)),
        reading_(std::move(reading)),
        channels_(std::move(channels)),
        format_(reading_.stack->format()) {
    const int planes_in_page = format_.planar ? format_.samples : 1;
    reading_.sample_planes.clear();
    for (auto& [part, runs] :
         channel_runs(channels_, reading_.stack->channels_in_page() / planes_in_page)) {
      const auto [group, sample] = std::div(static_cast<int>(part), planes_in_page);
      reading_.sample_planes.push_back({group, sample, std::move(runs)});
    }
  }

  AccessOrder order() const override {
    return format_.tiled ? order_for_tiles(info(), format_.chunk) : AccessOrder::rows;
  }
  std::optional<Extent> tile() const override { return tile_of(format_); }

  ArrayPtr with_channels(std::span<const int> channels, const ArrayInfo& described) const override {
    return std::make_shared<StackArray>(described, reading_, channels_at(channels_, channels));
  }

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override {
    job.budget().reserve(reading_.stack->held_bytes);

    if (tile()) return open_chunks(job, *this, reading_, access);
    return open_scanlines(job, info(), reading_);
  }

 private:
  ReadRequest reading_;
  std::vector<int> channels_;  // The stack's channel for each channel of the array.
  const Page::Format& format_;
};

void check_whole(const Page& page) {
  const Index size = page.file->size();
  for (size_t i = 0; i < page.offsets.size(); ++i) {
    if (page.offsets[i] + page.lengths[i] <= size || page.lengths[i] == 0) continue;
    throw InputError(page.file->name(),
                     "the file is truncated: it has {} bytes, and pixels up to byte {}", size,
                     page.offsets[i] + page.lengths[i])
        .with_hint("copy it again, or pass {}", option("skip-damaged"));
  }
}

}  // namespace

const Page& Stack::first_page() const {
  const auto found =
      std::ranges::find_if(pages, [](const PagePtr& page) { return page != nullptr; });
  if (found == pages.end()) throw InputError("none of its planes is in the file");
  return **found;
}

bool Stack::is_displayed() const {
  const bool is_changed = format().photometric == PHOTOMETRIC_MINISWHITE || format().bits < 8;
  return uses_palette() || (!raw && is_changed && kind_of(format().type.stored) == 'u');
}

ArrayInfo Stack::describe() const {
  const std::string& name = first_page().file->name();
  const Page& first = first_page();
  for (const PagePtr& page : pages) {
    if (page && !page->unsupported.empty()) {
      throw Unreadable(name, "TIFF with {} is not supported", page->unsupported)
          .with_hint("save it as plain grey or RGB, with deflate");
    }
    if (page && (page->format != first.format || page->palette.size() != first.palette.size())) {
      throw Unreadable(name, "the planes of one image are stored in different ways")
          .with_hint("save it again");
    }
  }
  const Index planes = std::ssize(pages) / groups;
  const Index channels = std::min<Index>(Index{groups} * channels_in_page(), INT32_MAX);
  ArrayInfo info{.rank = planes > 1 ? 3 : 2,
                 .extent = {planes, format().extent[kY], format().extent[kX]},
                 .channels = static_cast<int>(channels),
                 .channel_axis = channels > 1,
                 .dtype = uses_palette() ? DType::u8
                          : shifted      ? DType::i16
                                         : format().type.dtype()};
  check_limits(info, name);
  return info;
}

ArrayPtr stack_array(Stack stack, ArrayInfo info, bool skip_damaged) {
  info.extent = stack.describe().extent;
  const Page::Format& format = stack.format();
  CorruptionPolicy corruption{stack.first_page().file->name(), format.tiled ? "tile" : "strip",
                              skip_damaged};
  const Index rows_at_once = tile_of(format).value_or(Extent{1, 1, 1})[kY];
  check_chunk_bytes(format.bytes_in_rows(rows_at_once), corruption.file);
  for (const PagePtr& page : stack.pages) {
    if (page && !skip_damaged) check_whole(*page);
  }
  std::vector<int> channels = all_channels(info.channels);
  ReadRequest reading{std::make_shared<const Stack>(std::move(stack)), {}, std::move(corruption)};
  return std::make_shared<StackArray>(std::move(info), std::move(reading), std::move(channels));
}

WorkKind decoding_work_kind(int compression) {
  switch (compression) {
    case kAperioYCbCr:
    case kAperioRgb:
    case COMPRESSION_JP2000: return WorkKind::decode_jpeg2000;
    case COMPRESSION_NONE: return WorkKind::read;
    case COMPRESSION_JPEG: return WorkKind::decode_jpeg;
    case COMPRESSION_ZSTD: return WorkKind::unzstd;
    case COMPRESSION_DEFLATE:
    case COMPRESSION_ADOBE_DEFLATE: return WorkKind::inflate;
    default: return WorkKind::decode_png;
  }
}

Index codec_bytes(const Page::Format& format) {
  constexpr Index kState = 512 * kKiB;
  constexpr Index kLargestWindow = 64 * kMiB;  // Of zstd and LZMA, at their highest usual settings.
  const auto chunk =
      static_cast<Index>(std::min(format.bytes_in_rows(format.chunk[kY]), kMaxBytes));
  if (format.decoding == Decoding::none) return 0;
  if (format.decoding == Decoding::jpeg2000)
    return jpeg2000_working_bytes(chunk / format.type.bytes());
  if (format.decoding == Decoding::libtiff_rgba) return kState + 4 * chunk;
  switch (format.compression) {
    case COMPRESSION_ZSTD:
    // libtiff keeps its window while a chunk is verified.
    case COMPRESSION_LZMA: return 2 * (kState + std::min(chunk, kLargestWindow));
    case COMPRESSION_WEBP:
    case COMPRESSION_PIXARLOG:
    case COMPRESSION_LERC: return kState + 3 * chunk;
    default: return kState;
  }
}

void fill_sample_plane(const ArrayInfo& info, const SamplePlane& sample_plane, const View& out) {
  const Pixel background = make_pixel(info.dtype, info.channels, info.background);
  const Index sample = size_of(info.dtype);
  for (const ChannelRun& run : sample_plane.runs) {
    fill_pixels(out.channel_range(run.to, run.count),
                std::span(background).subspan(run.to * sample, run.count * sample));
  }
}

}  // namespace tilewise::tiff
