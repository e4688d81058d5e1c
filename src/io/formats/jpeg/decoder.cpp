#include <cstdlib>

#include "base/units.hpp"
#include "io/formats/jpeg/codec.hpp"
#include "io/formats/jpeg/library.hpp"
#include "io/metadata/record.hpp"
#include "io/open.hpp"

namespace tilewise {
namespace {

constexpr int kMostScans = 500;  // Real files have about ten. Thousands would take hours.
constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kIccMarker = JPEG_APP0 + 2;
constexpr Index kLongestHeader = 32 * kMiB;  // Twice the largest ICC profile that markers can hold.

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
    self.trap.guard_callback([&] {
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

JpegDecoder::~JpegDecoder() { jpeg_destroy_decompress(&state_->codec); }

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
    // Lossless JPEG has no colour conversion.
    const bool lossless = codec.Se == 0 && codec.progressive_mode == 0;
    ycbcr = ycbcr && !lossless;
    codec.jpeg_color_space = ycbcr ? JCS_YCbCr : JCS_UNKNOWN;
    codec.out_color_space = ycbcr ? JCS_RGB : JCS_UNKNOWN;
    if (out.channels == 3 && !ycbcr) codec.jpeg_color_space = codec.out_color_space = JCS_RGB;
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < needed[kY]) {
      JpegRows rows(out, codec.output_scanline);
      state_->read_rows(rows.pointers, rows.count);
    }
  });
}

JpegDecoder::Header JpegDecoder::read_header(const File& file) {
  State& state = *state_;
  jpeg_decompress_struct& codec = state.codec;
  state.file = &file;
  state.buffer.resize(kJpegBufferBytes);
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
    for (const int marker : {kExifMarker, kIccMarker, kRecordMarker})
      jpeg_save_markers(&codec, marker, 0xFFFF);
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
  if (codec.out_color_space == JCS_CMYK) header.info.name_channels(kCmykNames);
  const double per_metre =
      codec.density_unit < kPerMetre.size() ? kPerMetre[codec.density_unit] : 0;
  header.info.position =
      SpatialTransform::on_stage({0, spacing_from_resolution(codec.Y_density * per_metre),
                                  spacing_from_resolution(codec.X_density * per_metre)});
  for (const auto* marker = codec.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view content(reinterpret_cast<const char*>(marker->data),
                                   marker->data_length);
    if (marker->marker == kRecordMarker && apply_record(content, header.info))
      header.record = content;
  }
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
  // Adobe's programs, and all that follow them, store CMYK inverted.
  if (codec.out_color_space == JCS_CMYK && codec.data_precision == 8) {
    for (std::byte& sample : bytes_at(row, Index{4} * codec.image_width)) sample = ~sample;
  }
}

}  // namespace tilewise
