#include "io/jpeg_codec.hpp"

#include <cstdio>
#include <cstdlib>

// These need FILE, and must come in this order.
#include <jpeglib.h>
//
#include <jerror.h>

#include "core/budget.hpp"
#include "io/error_trap.hpp"

namespace tilewise {
namespace {

constexpr int kMostScans = 500;  // Real files have about ten. Thousands would take hours.
constexpr Index kRowsAtOnce = 16;
constexpr int kIccMarker = JPEG_APP0 + 2;

struct Errors {
  jpeg_error_mgr manager{};  // First, so that libjpeg's pointer to it is one to us.
  ErrorTrap* trap;

  explicit Errors(ErrorTrap& target) : trap(&target) {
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
    reinterpret_cast<Errors*>(codec->err)->trap->escape(message);
  }
};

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
  Errors errors{trap};
  jpeg_decompress_struct codec{.err = &errors.manager, .client_data = this};
  jpeg_progress_mgr progress{.progress_monitor = limit_scans};
  jpeg_source_mgr source{};
  const File* file = nullptr;
  Index position = 0;
  std::vector<JOCTET> buffer;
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
        codec.image_height < needed[kY] || codec.num_components != out.channels) {
      state_->trap.escape("its size is not the one that the TIFF directory states");
    }
    if (out.channels == 3) {
      codec.jpeg_color_space = ycbcr ? JCS_YCbCr : JCS_RGB;
      codec.out_color_space = JCS_RGB;
    }
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < needed[kY]) {
      Rows rows(out, codec.output_scanline);
      jpeg_read_scanlines(&codec, rows.pointers, rows.count);
    }
  });
}

JpegDecoder::Header JpegDecoder::read_header(const File& file) {
  State& state = *state_;
  jpeg_decompress_struct& codec = state.codec;
  state.file = &file;
  state.buffer.resize(64 * kKiB);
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
    jpeg_save_markers(&codec, kIccMarker, 0xFFFF);
    jpeg_read_header(&codec, TRUE);
    jpeg_read_icc_profile(&codec, &profile, &profile_bytes);
  });
  const std::unique_ptr<JOCTET, void (*)(void*)> owned(profile, std::free);

  Header header{{.extent = {1, codec.image_height, codec.image_width},
                 .channels = codec.num_components,
                 .channel_axis = codec.num_components > 1,
                 .dtype = codec.data_precision > 8 ? DType::u16 : DType::u8}};
  if (profile != nullptr) {
    const auto bytes = bytes_at(profile, profile_bytes);
    header.info.icc_profile = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  }
  // A file of several scans keeps all of its coefficients until the last.
  constexpr Index kRowsInWork = 64;
  const Index kept = jpeg_has_multiple_scans(&codec) != 0 ? 1 : 0;
  header.working_bytes = kMiB + 2 * Index{profile_bytes};
  for (const jpeg_component_info& part : std::span(codec.comp_info, codec.num_components)) {
    header.working_bytes += kRowsInWork * codec.image_width + kept * (part.width_in_blocks + 1) *
                                                                  (part.height_in_blocks + 1) *
                                                                  Index{sizeof(JBLOCK)};
  }
  return header;
}

void JpegDecoder::read_row(std::byte* row) {
  state_->trap.run([&] {
    if (!state_->started) jpeg_start_decompress(&state_->codec);
    state_->started = true;
    auto* samples = reinterpret_cast<JSAMPROW>(row);
    jpeg_read_scanlines(&state_->codec, &samples, 1);
  });
}

struct JpegEncoder::State {
  int quality = 0;
  ErrorTrap trap;
  Errors errors{trap};
  jpeg_compress_struct codec{.err = &errors.manager};
  jpeg_destination_mgr destination = {
      nullptr, 0, [](j_compress_ptr) {},
      [](j_compress_ptr full) -> boolean {
        reinterpret_cast<Errors*>(full->err)->trap->escape("a JPEG tile outgrew its buffer");
      },
      [](j_compress_ptr) {}};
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
  jpeg_compress_struct& codec = state_->codec;
  state_->destination.next_output_byte = reinterpret_cast<JOCTET*>(out.data());
  state_->destination.free_in_buffer = out.size();
  state_->trap.run([&] {
    codec.image_width = pixels.width();
    codec.image_height = pixels.box[kY].size();
    codec.input_components = pixels.channels;
    codec.in_color_space = pixels.channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, state_->quality, TRUE);
    codec.write_JFIF_header = FALSE;  // The TIFF's tags say all that it would.
    if (!subsamples(state_->quality))
      codec.comp_info->h_samp_factor = codec.comp_info->v_samp_factor = 1;
    jpeg_start_compress(&codec, TRUE);
    while (codec.next_scanline < codec.image_height) {
      Rows rows(pixels, codec.next_scanline);
      jpeg_write_scanlines(&codec, rows.pointers, rows.count);
    }
    jpeg_finish_compress(&codec);
  });
  return static_cast<Index>(out.size() - state_->destination.free_in_buffer);
}

}  // namespace tilewise
