#include <png.h>

#include <cstring>
#include <utility>

#include "base/units.hpp"
#include "io/codecs/error_trap.hpp"
#include "io/decode_errors.hpp"
#include "io/formats/formats.hpp"
#include "io/formats/tiff/geo.hpp"
#include "io/geo/sidecars.hpp"
#include "io/metadata/colours.hpp"
#include "io/metadata/record.hpp"
#include "io/open.hpp"
#include "io/read/row_reader.hpp"

namespace tilewise {
namespace {

constexpr Index kStreamBytes = kMiB;  // zlib's state and libpng's buffers, rows aside.
constexpr Index kRowCopies = 4;       // The rows that libpng holds.
constexpr int kCompressionLevel = 3;  // Higher levels are much slower, for a few percent.
constexpr double kMicrometresPerMetre = 1e6;

// These chunks can be large, and libpng would keep them in memory.
constexpr png_byte kUnusedChunks[] = "tEXt\0zTXt\0iTXt\0sPLT";
constexpr int kChunkNameBytes = 5;

// Our record's chunk. Its capital D tells editors to drop it if they change the pixels.
constexpr png_byte kRecordChunk[] = "twRD";

[[noreturn]] void on_error(png_structp png, const char* message) {
  static_cast<ErrorTrap*>(png_get_error_ptr(png))->escape(message);
}

// libpng would drop a chunk that it has no memory for, and only warn.
png_voidp allocate_for_png(png_structp png, png_alloc_size_t bytes) {
  void* memory = std::malloc(bytes);
  if (memory == nullptr) static_cast<ErrorTrap*>(png_get_mem_ptr(png))->set_out_of_memory();
  return memory;
}

// Once it has all rows, libpng only warns of a broken zlib stream. Spare bytes do no harm.
void on_read_warning(png_structp png, const char* message) {
  const std::string_view words = message;
  const auto has = [&](std::string_view word) { return words.find(word) != std::string::npos; };
  if (words.starts_with("IDAT") && !has("Extra compressed") && !has("Too m"))
    on_error(png, message);
}

// Decodes to 8 or 16 bits in this machine's byte order, with palettes and transparency expanded
// unless the values are to stay raw.
class Decoder {
 public:
  Decoder(const File& file, bool raw) : file_(file), raw_(raw) {}
  Decoder(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  void read_header() {
    guarded([&] {
      png_ = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &trap_, on_error, on_read_warning,
                                      &trap_, allocate_for_png, nullptr);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, kUnusedChunks,
                                  std::size(kUnusedChunks) / kChunkNameBytes);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, kRecordChunk, 1);
      png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
      png_set_read_fn(png_, this, pull);
      png_read_info(png_, info_);
    });
    raw_ = raw_ || !record().empty();  // We store nothing that needs expanding.
  }

  bool expands() const {
    const bool has_indices = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE;
    return !raw_ && (has_indices || png_get_bit_depth(png_, info_) < 8 ||
                     png_get_valid(png_, info_, PNG_INFO_tRNS) != 0);
  }

  // Allocates libpng's rows. Returns the number of passes over the image.
  int start() {
    int passes = 1;
    guarded([&] {
      if (raw_) png_set_packing(png_);
      if (!raw_) png_set_expand(png_);
      png_set_swap(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    return passes;
  }

  void read_row(std::byte* row) {
    guarded([&] { png_read_row(png_, reinterpret_cast<png_bytep>(row), nullptr); });
  }

  // Call this after the last row. It checks the CRCs of the remaining chunks.
  void read_end() {
    guarded([&] { png_read_end(png_, nullptr); });
  }

  bool is_interlaced() const { return png_get_interlace_type(png_, info_) != PNG_INTERLACE_NONE; }

  int orientation() const {
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &length, &exif);
    return exif_orientation(bytes_at(exif, length));
  }

  ArrayInfo describe() const {
    int colour = png_get_color_type(png_, info_);
    if (raw_ && colour == PNG_COLOR_TYPE_PALETTE) colour = PNG_COLOR_TYPE_GRAY;
    ArrayInfo info{
        .extent = {1, png_get_image_height(png_, info_), png_get_image_width(png_, info_)}};
    const bool alpha = (colour & PNG_COLOR_MASK_ALPHA) != 0 ||
                       (!raw_ && png_get_valid(png_, info_, PNG_INFO_tRNS) != 0);
    info.alpha = alpha ? Alpha::straight : Alpha::none;
    info.channels = ((colour & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1) + (alpha ? 1 : 0);
    info.channel_axis = info.channels > 1;
    info.dtype = png_get_bit_depth(png_, info_) == 16 ? DType::u16 : DType::u8;
    if (raw_) describe_stored(info);
    if (const std::string_view own = record(); !own.empty()) {
      info.alpha = Alpha::none;  // A fourth channel need not be opacity.
      apply_record(own, info);
    } else {
      info.position = SpatialTransform::on_stage(
          {0, spacing_from_resolution(png_get_y_pixels_per_meter(png_, info_)),
           spacing_from_resolution(png_get_x_pixels_per_meter(png_, info_))});
    }
    png_charp name = nullptr;
    int compression = 0;
    png_bytep profile = nullptr;
    png_uint_32 length = 0;
    if (png_get_iCCP(png_, info_, &name, &compression, &profile, &length) != 0) {
      const auto bytes = bytes_at(profile, length);
      info.icc_profile = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    }
    return info;
  }

  std::string_view record() const {
    png_unknown_chunkp chunks = nullptr;
    if (png_get_unknown_chunks(png_, info_, &chunks) == 0) return {};
    return {reinterpret_cast<const char*>(chunks->data), chunks->size};
  }

 private:
  // Takes the class colours from the palette, and the no-data value from the transparent grey.
  void describe_stored(ArrayInfo& info) const {
    png_colorp palette = nullptr;
    int count = 0;
    png_color_16p transparent = nullptr;
    const int colour = png_get_color_type(png_, info_);
    if (colour == PNG_COLOR_TYPE_PALETTE && png_get_PLTE(png_, info_, &palette, &count) != 0)
      info.class_colours = colours_of_palette(
          {reinterpret_cast<const uint8_t*>(palette), sizeof(png_color) * count});
    if (colour == PNG_COLOR_TYPE_GRAY &&
        png_get_tRNS(png_, info_, nullptr, nullptr, &transparent) != 0)
      info.no_data = transparent->gray;
  }

  template <class Calls>
  void guarded(Calls calls) {
    with_corruption_context(file_.name(), "PNG", [&] { trap_.run(calls); });
  }

  static void pull(png_structp png, png_bytep to, size_t count) {
    auto& self = *static_cast<Decoder*>(png_get_io_ptr(png));
    Index got = 0;
    self.trap_.guard_callback(
        [&] { got = self.file_.read_some(self.position_, bytes_at(to, count)); });
    if (std::cmp_less(got, count)) png_error(png, "it ends too soon");
    self.position_ += got;
  }

  const File& file_;
  bool raw_;
  Index position_ = 0;
  ErrorTrap trap_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

class PngReader final : public RowReader {
 public:
  PngReader(Job& job, const ArrayInfo& info, const File& file, bool interlaced, bool raw,
            std::atomic<bool>& is_verified)
      : RowReader(job, info, WorkKind::decode_png),
        is_verified_(is_verified),
        decoder_(file, raw),
        rows_left_(interlaced ? 0 : info.extent[kY]),
        row_bytes_(info.extent[kX] * info.pixel_bytes()),
        rows_held_(interlaced ? info.extent[kY] : 0) {
    job.budget().reserve(kStreamBytes + kRowCopies * row_bytes_);
    job.budget().claim(rows_held_ * row_bytes_);
  }

  // No row of an interlaced image is complete before the last pass, so it is held whole.
  void start() override {
    decoder_.read_header();
    const int passes = decoder_.start();
    image_ = job_.budget().allocate(rows_held_ * row_bytes_);
    for (Index i = 0; i < passes * rows_held_; ++i) {
      job_.check_cancelled();
      decoder_.read_row(image_.data() + i % rows_held_ * row_bytes_);
    }
  }

 private:
  void decode_row(Index /*z*/, Index y, std::byte* row) override {
    if (rows_held_ > 0) {
      std::memcpy(row, image_.data() + y * row_bytes_, row_bytes_);
    } else {
      decoder_.read_row(row);
      --rows_left_;
    }
  }

  void verify_rest() override {
    if (is_verified_) return;
    for (; rows_left_ > 0; --rows_left_) {
      job_.check_cancelled();
      decoder_.read_row(nullptr);
    }
    decoder_.read_end();
    is_verified_ = true;
  }

  std::atomic<bool>& is_verified_;  // Shared by all readers of the open file.
  Decoder decoder_;
  Index rows_left_;
  Index row_bytes_;
  Index rows_held_;
  Buffer image_;
};

class PngSink final : public Sink {
 public:
  PngSink(Job& job, const ArrayInfo& info, const File& file)
      : job_(job), image_(info), file_(file), record_(record_of(info, true)) {
    job.budget().reserve(kStreamBytes + kRowCopies * info.extent[kX] * info.pixel_bytes());
  }
  PngSink(const PngSink&) = delete;
  ~PngSink() override { png_destroy_write_struct(&png_, &info_); }

  Layout layout() const override {
    return {.order = AccessOrder::rows, .work_kind = WorkKind::encode_png};
  }

  void start() override {
    constexpr int kColours[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGB_ALPHA};
    trap_.run([&] {
      const auto ignore_warning = [](png_structp, const char*) {};
      png_ = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, &trap_, on_error, ignore_warning,
                                       &trap_, allocate_for_png, nullptr);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_set_benign_errors(png_, 1);  // A profile that PNG does not allow is left out.
      png_set_write_fn(png_, this, push, [](png_structp) {});
      png_set_compression_level(png_, kCompressionLevel);
      png_set_IHDR(png_, info_, image_.extent[kX], image_.extent[kY], 8 * size_of(image_.dtype),
                   has_palette(image_) ? PNG_COLOR_TYPE_PALETTE : kColours[image_.channels - 1],
                   PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
      describe();
      png_write_info(png_, info_);
      png_set_swap(png_);
    });
  }

  void write(const View& pixels) override {
    for_each_row(pixels.box, [&](Index z, Index y) {
      job_.check_cancelled();
      trap_.run([&] { png_write_row(png_, pixels.row<png_byte>(z, y)); });
    });
  }

  void finish() override {
    trap_.run([&] { png_write_end(png_, nullptr); });
  }

 private:
  void describe() {
    const auto resolution = [&](int axis) {
      const double spacing = image_.spacing()[axis];
      return spacing > 0 ? saturate<int32_t>(kMicrometresPerMetre / spacing) : 0;
    };
    if (resolution(kX) > 0 && resolution(kY) > 0) {
      png_set_pHYs(png_, info_, resolution(kX), resolution(kY), PNG_RESOLUTION_METER);
    }
    if (const auto& profile = image_.icc_profile) {
      png_set_iCCP(png_, info_, "ICC profile", PNG_COMPRESSION_TYPE_BASE,
                   reinterpret_cast<png_const_bytep>(profile->data()), profile->size());
    }
    if (has_palette(image_)) set_palette();
    // GDAL takes the one transparent grey for the no-data value.
    if (image_.no_data && image_.channels == 1 && !has_palette(image_)) {
      png_color_16 transparent{.gray = saturate<uint16_t>(*image_.no_data)};
      png_set_tRNS(png_, info_, nullptr, 0, &transparent);
    }
    png_unknown_chunk chunk{.data = reinterpret_cast<png_bytep>(record_.data()),
                            .size = record_.size(),
                            .location = PNG_HAVE_IHDR};
    std::ranges::copy(kRecordChunk, chunk.name);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, kRecordChunk, 1);
    png_set_unknown_chunks(png_, info_, &chunk, 1);
  }

  void set_palette() {
    std::array<png_color, PNG_MAX_PALETTE_LENGTH> palette{};
    for (size_t i = 0; i < std::min(palette.size(), image_.class_colours.size()); ++i)
      palette[i] = std::bit_cast<png_color>(image_.class_colours[i]);
    png_set_PLTE(png_, info_, palette.data(), palette.size());
  }

  static void push(png_structp png, png_bytep from, size_t count) {
    auto& self = *static_cast<PngSink*>(png_get_io_ptr(png));
    self.trap_.guard_callback([&] { self.file_.write(self.position_, bytes_at(from, count)); });
    self.position_ += static_cast<Index>(count);
  }

  Job& job_;
  const ArrayInfo& image_;
  const File& file_;
  std::string record_;
  Index position_ = 0;
  ErrorTrap trap_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

Source open_png(const SharedFile& file, const OpenOptions& options) {
  Decoder header(*file, options.raw);
  header.read_header();
  ArrayInfo described = header.describe();
  geo::apply_sidecars(file->name(), header.record(), described);
  const ArrayPtr array = row_array(
      described,
      [file, interlaced = header.is_interlaced(), raw = options.raw,
       is_verified = std::make_shared<std::atomic<bool>>()](Job& job, const ArrayInfo& info) {
        return std::make_unique<PngReader>(job, info, *file, interlaced, raw, *is_verified);
      });
  check_limits(array->info(), file->name());
  Source source = {{"png", "deflate"}};
  source.levels = oriented({{array}}, header.orientation());
  source.masks = tiff::masks_beside(*file, header.orientation(), options.skip_damaged);
  if (header.expands()) source.conversion = Conversion::display;
  return source;
}

std::unique_ptr<Sink> make_png_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& /*options*/) {
  if ((info.dtype != DType::u8 && info.dtype != DType::u16) || info.channels > 4 ||
      std::ranges::max(info.extent) > Index{PNG_UINT_31_MAX}) {
    throw UsageError(file.name(), "PNG holds up to 4 channels of uint8 or uint16, not {} {}",
                     join(info.shape(), " x "), name_of(info.dtype))
        .with_hint("write .tif or .npy");
  }
  if (info.channel_names() == kCmykNames)
    throw UsageError(file.name(), "PNG would take the black of CMYK for alpha")
        .with_hint("write .tif");
  if (info.alpha == Alpha::premultiplied) {
    throw UsageError(file.name(), "PNG cannot hold premultiplied alpha").with_hint("write .tif");
  }
  return std::make_unique<PngSink>(job, info, file);
}

}  // namespace tilewise
