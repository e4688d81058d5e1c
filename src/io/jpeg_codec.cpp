#include "io/jpeg_codec.hpp"

#include <cstdio>
#include <cstdlib>

// These need FILE, and must come in this order.
#include <jpeglib.h>
//
#include <jerror.h>

#include "core/budget.hpp"
#include "io/error_trap.hpp"
#include "io/oriented.hpp"
#include "io/source.hpp"
#include "io/units.hpp"

namespace tilewise {
namespace {

constexpr int kMostScans = 500;  // Real files have about ten. Thousands would take hours.
constexpr Index kRowsAtOnce = 16;
constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kIccMarker = JPEG_APP0 + 2;
constexpr Index kLongestHeader = 32 * kMiB;  // Twice the largest ICC profile that markers can hold.
constexpr Index kBufferBytes = 64 * kKiB;
constexpr std::array kPerMetre = {0.0, 1 / 0.0254, 100.0};  // By JFIF's unit of density.

}  // namespace

struct JpegErrors {
  jpeg_error_mgr manager{};  // First, so that libjpeg's pointer to it is one to us.
  ErrorTrap* trap;

  explicit JpegErrors(ErrorTrap& target) : trap(&target) {
    jpeg_std_error(&manager);
    manager.error_exit = escape;
    manager.emit_message = [](j_common_ptr codec, int level) {
      if (level < 0 && spoils_pixels(codec->err->msg_code)) escape(codec);
    };
  }

  static bool spoils_pixels(int warning) {
    return warning != JWRN_EXTRANEOUS_DATA && warning != JWRN_JFIF_MAJOR &&
           warning != JWRN_ADOBE_XFORM && warning != JWRN_BOGUS_ICC &&
           warning != JWRN_NOT_SEQUENTIAL;
  }

  [[noreturn]] static void escape(j_common_ptr codec) {
    char message[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, message);
    reinterpret_cast<JpegErrors*>(codec->err)->trap->escape(message);
  }
};

namespace {

// Pointers to the next rows of a view, from row `first` of its box.
struct Rows {
  Rows(const View& view, Index first) : count(std::min(kRowsAtOnce, view.box[kY].size() - first)) {
    for (Index i = 0; i < count; ++i) {
      pointers[i] = reinterpret_cast<JSAMPROW>(view.data + (first + i) * view.stride[kY]);
    }
  }
  JSAMPROW pointers[kRowsAtOnce]{};
  Index count;
};

}  // namespace

struct JpegDecoder::State {
  ErrorTrap trap;
  JpegErrors errors{trap};
  jpeg_decompress_struct codec{.err = &errors.manager, .client_data = this};
  jpeg_progress_mgr progress{.progress_monitor = limit_scans};
  jpeg_source_mgr source{};
  const File* file = nullptr;
  Index position = 0;
  std::vector<JOCTET> buffer;
  bool has_header = false;
  bool started = false;

  static State& of(j_decompress_ptr codec) { return *static_cast<State*>(codec->client_data); }

  static void limit_scans(j_common_ptr common) {
    auto* codec = reinterpret_cast<j_decompress_ptr>(common);
    if (codec->input_scan_number > kMostScans) of(codec).trap.escape("it has too many scans");
  }

  static boolean refill(j_decompress_ptr codec) {
    State& self = of(codec);
    Index got = 0;
    self.trap.shield([&] {
      got = self.file->read_some(self.position, std::as_writable_bytes(std::span(self.buffer)));
    });
    if (got == 0) self.trap.escape("it ends too soon");
    self.position += got;
    if (!self.has_header && self.position > kLongestHeader)
      self.trap.escape("its header is over 32 MiB");
    self.source.next_input_byte = self.buffer.data();
    self.source.bytes_in_buffer = got;
    return TRUE;
  }

  static void skip(j_decompress_ptr codec, long count) {
    State& self = of(codec);
    const long buffered = std::clamp(count, 0L, static_cast<long>(self.source.bytes_in_buffer));
    self.source.next_input_byte += buffered;
    self.source.bytes_in_buffer -= buffered;
    self.position += std::max(count, 0L) - buffered;
  }

  int orientation() const {
    constexpr std::string_view kStart("Exif\0\0", 6);
    for (const auto* marker = codec.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (marker->marker == kExifMarker && data.starts_with(kStart))
        return exif_orientation(std::as_bytes(std::span(data.substr(kStart.size()))));
    }
    return 1;
  }

  void read_rows(JSAMPARRAY rows, Index count) {
    if (codec.data_precision > 12) {
      jpeg16_read_scanlines(&codec, reinterpret_cast<J16SAMPARRAY>(rows), count);
    } else if (codec.data_precision > 8) {
      jpeg12_read_scanlines(&codec, reinterpret_cast<J12SAMPARRAY>(rows), count);
    } else {
      jpeg_read_scanlines(&codec, rows, count);
    }
  }

  void read_header_of(std::span<const std::byte> stream, bool has_image) {
    jpeg_mem_src(&codec, reinterpret_cast<const JOCTET*>(stream.data()), stream.size());
    jpeg_read_header(&codec, has_image ? TRUE : FALSE);
  }
};

JpegDecoder::JpegDecoder() : state_(std::make_unique<State>()) {
  state_->trap.run([&] { jpeg_create_decompress(&state_->codec); });
  state_->codec.progress = &state_->progress;
}

JpegDecoder::JpegDecoder(JpegDecoder&&) noexcept = default;

JpegDecoder::~JpegDecoder() {
  if (state_) jpeg_destroy_decompress(&state_->codec);
}

void JpegDecoder::decode(std::span<const std::byte> tables, std::span<const std::byte> stream,
                         bool ycbcr, const Extent& needed, const View& out) {
  jpeg_decompress_struct& codec = state_->codec;
  state_->trap.run([&] {
    jpeg_abort_decompress(&codec);
    if (!tables.empty()) state_->read_header_of(tables, false);
    jpeg_abort_decompress(&codec);
    state_->read_header_of(stream, true);
    if (codec.image_width < needed[kX] || codec.image_width > out.width() ||
        codec.image_height < needed[kY] || codec.num_components != out.channels ||
        ceil_div(codec.data_precision, 8) != size_of(out.dtype)) {
      state_->trap.escape("its size is not the one that the TIFF directory states");
    }
    const bool lossless = codec.Se == 0 && codec.progressive_mode == 0;  // It has no conversions.
    ycbcr = ycbcr && !lossless;
    codec.jpeg_color_space = ycbcr ? JCS_YCbCr : JCS_UNKNOWN;
    codec.out_color_space = ycbcr ? JCS_RGB : JCS_UNKNOWN;
    if (out.channels == 3 && !ycbcr) codec.jpeg_color_space = codec.out_color_space = JCS_RGB;
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < needed[kY]) {
      Rows rows(out, codec.output_scanline);
      state_->read_rows(rows.pointers, rows.count);
    }
  });
}

JpegDecoder::Header JpegDecoder::read_header(const File& file) {
  State& state = *state_;
  jpeg_decompress_struct& codec = state.codec;
  state.file = &file;
  state.buffer.resize(kBufferBytes);
  state.source = {nullptr,
                  0,
                  [](j_decompress_ptr) {},
                  State::refill,
                  State::skip,
                  jpeg_resync_to_restart,
                  [](j_decompress_ptr) {}};
  codec.src = &state.source;
  JOCTET* profile = nullptr;
  unsigned profile_bytes = 0;
  state.trap.run([&] {
    for (const int marker : {kExifMarker, kIccMarker}) jpeg_save_markers(&codec, marker, 0xFFFF);
    jpeg_read_header(&codec, TRUE);
    jpeg_read_icc_profile(&codec, &profile, &profile_bytes);
  });
  const std::unique_ptr<JOCTET, void (*)(void*)> owned(profile, std::free);

  Header header{{.extent = {1, codec.image_height, codec.image_width},
                 .channels = codec.num_components,
                 .channel_axis = codec.num_components > 1,
                 .dtype = codec.data_precision > 8 ? DType::u16 : DType::u8}};
  state.has_header = true;
  header.orientation = state.orientation();
  header.progressive = codec.progressive_mode != 0;
  if (codec.out_color_space == JCS_CMYK) header.info.channel_names = kInks;
  const double per_metre =
      codec.density_unit < kPerMetre.size() ? kPerMetre[codec.density_unit] : 0;
  header.info.spacing = {0, spacing_from_resolution(codec.Y_density * per_metre),
                         spacing_from_resolution(codec.X_density * per_metre)};
  if (profile != nullptr) {
    const auto bytes = bytes_at(profile, profile_bytes);
    header.info.icc_profile = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  }
  // A file of several scans keeps all of its coefficients until the last.
  constexpr Index kRowsInWork = 64;
  const Index kept = jpeg_has_multiple_scans(&codec) != 0 ? 1 : 0;
  header.working_bytes = kMiB + state.position + 2 * Index{profile_bytes};
  for (const jpeg_component_info& part : std::span(codec.comp_info, codec.num_components)) {
    header.working_bytes += kRowsInWork * codec.image_width + kept * (part.width_in_blocks + 1) *
                                                                  (part.height_in_blocks + 1) *
                                                                  Index{sizeof(JBLOCK)};
  }
  return header;
}

void JpegDecoder::read_row(std::byte* row) {
  jpeg_decompress_struct& codec = state_->codec;
  state_->trap.run([&] {
    if (!state_->started) jpeg_start_decompress(&codec);
    state_->started = true;
    auto* bytes = reinterpret_cast<JSAMPROW>(row);
    state_->read_rows(&bytes, 1);
  });
  // Adobe's programs, and all that follow them, store how little ink there is.
  if (codec.out_color_space == JCS_CMYK && codec.data_precision == 8) {
    for (std::byte& sample : bytes_at(row, Index{4} * codec.image_width)) sample = ~sample;
  }
}

struct JpegEncoder::State {
  int quality = 0;
  ErrorTrap trap;
  JpegErrors errors{trap};
  jpeg_compress_struct codec{.err = &errors.manager, .client_data = this};
  jpeg_destination_mgr destination = {nullptr, 0, [](j_compress_ptr) {}, make_room,
                                      [](j_compress_ptr) {}};
  const File* file = nullptr;
  Index position = 0;
  std::vector<std::byte> buffer;

  static boolean make_room(j_compress_ptr codec) {
    State& self = *static_cast<State*>(codec->client_data);
    if (self.file == nullptr) self.trap.escape("a JPEG tile outgrew its buffer");
    self.trap.shield([&] { self.flush(self.buffer.size()); });
    return TRUE;
  }

  void flush(size_t bytes) {
    file->write(position, std::span(buffer).first(bytes));
    position += static_cast<Index>(bytes);
    aim_at(buffer);
  }

  void aim_at(std::span<std::byte> out) {
    destination.next_output_byte = reinterpret_cast<JOCTET*>(out.data());
    destination.free_in_buffer = out.size();
  }

  void describe(const Extent& extent, int channels) {
    codec.image_width = extent[kX];
    codec.image_height = extent[kY];
    codec.input_components = channels;
    codec.in_color_space = channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, quality, TRUE);
    if (!subsamples(quality)) codec.comp_info->h_samp_factor = codec.comp_info->v_samp_factor = 1;
  }

  // JFIF holds whole pixels an inch or a centimetre. A spacing that neither gives is left out.
  void set_density(const Triple& spacing) {
    constexpr double kTolerance = 1e-3;
    for (const int unit : {1, 2}) {
      const auto density = [&](int a) {
        const double exact = 1e6 / kPerMetre[unit] / spacing[a];
        const auto whole = saturate<uint16_t>(exact);
        return std::abs(whole / exact - 1) < kTolerance ? whole : uint16_t{0};
      };
      if (spacing[kX] == 0 || spacing[kY] == 0 || density(kX) == 0 || density(kY) == 0) continue;
      codec.density_unit = unit;
      codec.X_density = density(kX);
      codec.Y_density = density(kY);
      return;
    }
  }

  void write(const View& pixels) {
    for (Index done = 0; done < pixels.box[kY].size();) {
      Rows rows(pixels, done);
      done += jpeg_write_scanlines(&codec, rows.pointers, rows.count);
    }
  }
};

JpegEncoder::JpegEncoder(int quality) : state_(std::make_unique<State>()) {
  state_->quality = quality;
  state_->trap.run([&] { jpeg_create_compress(&state_->codec); });
  state_->codec.dest = &state_->destination;
}

JpegEncoder::JpegEncoder(JpegEncoder&&) noexcept = default;

JpegEncoder::~JpegEncoder() {
  if (state_) jpeg_destroy_compress(&state_->codec);
}

bool JpegEncoder::subsamples(int quality) { return quality < 90; }

Index JpegEncoder::encode(const View& pixels, std::span<std::byte> out) {
  State& state = *state_;
  state.aim_at(out);
  state.trap.run([&] {
    state.describe(pixels.box.extent(), pixels.channels);
    state.codec.write_JFIF_header = FALSE;  // The TIFF's tags say all that it would.
    jpeg_start_compress(&state.codec, TRUE);
    state.write(pixels);
    jpeg_finish_compress(&state.codec);
  });
  return static_cast<Index>(out.size() - state.destination.free_in_buffer);
}

void JpegEncoder::begin(const File& file, const ArrayInfo& info) {
  State& state = *state_;
  state.file = &file;
  state.buffer.resize(kBufferBytes);
  state.aim_at(state.buffer);
  state.trap.run([&] {
    state.describe(info.extent, info.channels);
    state.set_density(info.spacing);
    jpeg_start_compress(&state.codec, TRUE);
    if (const auto& profile = info.icc_profile) {
      jpeg_write_icc_profile(&state.codec, reinterpret_cast<const JOCTET*>(profile->data()),
                             profile->size());
    }
  });
}

void JpegEncoder::write_rows(const View& pixels) {
  state_->trap.run([&] { state_->write(pixels); });
}

void JpegEncoder::end() {
  state_->trap.run([&] { jpeg_finish_compress(&state_->codec); });
  state_->flush(state_->buffer.size() - state_->destination.free_in_buffer);
}

}  // namespace tilewise
