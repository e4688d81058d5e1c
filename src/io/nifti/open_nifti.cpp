#include "io/byte_stream.hpp"
#include "io/damage.hpp"
#include "io/limits.hpp"
#include "io/nifti/header.hpp"
#include "io/nifti/nifti.hpp"
#include "io/raw_array.hpp"
#include "io/record.hpp"
#include "io/row_reader.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using nifti::Header;

constexpr Index kHighestRatio = 1032;  // Of deflate.

void skip_to(const Job& job, ByteStream& stream, Index position) {
  while (!stream.approach(position)) job.check_cancelled();
}

// The checksum follows the last byte.
void check_end(ByteStream& stream) {
  std::byte next{};
  stream.read_some({&next, 1});
}

class InflatingReader final : public RowReader {
 public:
  InflatingReader(Job& job, const ArrayInfo& info, const File& file, const RawLayout& layout)
      : RowReader(job, info, Rate::inflate),
        job_(job),
        info_(info),
        file_(file),
        layout_(layout),
        stream_(file) {
    job.budget().claim(row_bytes());
    job.budget().reserve(ByteStream::kWorkingBytes);
    warn_of_rounding(job, layout.type, file.name());
  }

  void start() override { stored_ = job_.budget().allocate(row_bytes()); }

 private:
  Index row_bytes() const { return info_.extent[kX] * info_.channels * layout_.type.bytes; }
  Index restart_for(Index y) const override { return y; }

  void decode_row(Index z, Index y, std::byte* row) override {
    const bool native = layout_.type.is_native();
    naming_damage(file_.name(), "NIfTI", [&] {
      skip_to(job_, stream_, layout_.offset + z * layout_.stride[kZ] + y * layout_.stride[kY]);
      stream_.read(bytes_at(native ? row : stored_.data(), row_bytes()));
      if (stream_.position() == layout_.end(info_)) check_end(stream_);
    });
    if (native) return;
    convert_samples(layout_.type, {stored_.data(), layout_.type.bytes}, {row, size_of(info_.dtype)},
                    info_.extent[kX] * info_.channels, file_.name());
  }

  Job& job_;
  const ArrayInfo& info_;
  const File& file_;
  RawLayout layout_;
  ByteStream stream_;
  Buffer stored_;
};

// A pixel's channels lie far apart in the stream, so it is first inflated to a scratch file.
class UnpackingReader final : public Reader {
 public:
  UnpackingReader(Job& job, const File& file, const RawLayout& layout, Interval bytes)
      : job_(job), file_(file), bytes_(bytes), scratch_(-1, file.name()), layout_(layout) {
    layout_.offset = 0;
    reader_ = open_raw(job, scratch_, layout_);
    job.budget().reserve(ByteStream::kWorkingBytes + kMiB);
  }

  void start() override {
    scratch_ = File::scratch(job_.resources().scratch, bytes_.size());
    job_.count(&Report::scratch_bytes, bytes_.size());
    naming_damage(file_.name(), "NIfTI", [&] {
      ByteStream stream(file_);
      skip_to(job_, stream, bytes_.begin);
      std::vector<std::byte> block(kMiB);
      for (Index done = 0; done < bytes_.size(); done += kMiB) {
        job_.check_cancelled();
        const auto piece = std::span(block).first(std::min(kMiB, bytes_.size() - done));
        stream.read(piece);
        scratch_.write(done, piece);
      }
      check_end(stream);
    });
  }

  void read(const View& out) override { reader_->read(out); }

 private:
  Job& job_;
  const File& file_;
  Interval bytes_;
  File scratch_;
  RawLayout layout_;
  std::unique_ptr<Reader> reader_;
};

class GzippedArray final : public Array {
 public:
  GzippedArray(SharedFile file, ArrayInfo described, const RawLayout& layout)
      : Array(std::move(described)), file_(std::move(file)), layout_(layout) {}

  Order order() const override { return comes_in_rows() ? Order::rows : Order::any; }
  std::unique_ptr<Reader> open(Job& job, const Access& /*access*/) const override {
    if (comes_in_rows()) return std::make_unique<InflatingReader>(job, info(), *file_, layout_);
    return std::make_unique<UnpackingReader>(job, *file_, layout_,
                                             Interval{layout_.offset, layout_.end(info())});
  }

 private:
  bool comes_in_rows() const {
    return layout_.stride[kX] == info().channels * layout_.type.bytes &&
           (info().rank == 2 || layout_.stride[kZ] >= layout_.stride[kY]);
  }

  SharedFile file_;
  RawLayout layout_;
};

std::optional<Header> read_header(const File& file) {
  std::array<std::byte, Header::kLongest> bytes{};
  return Header::parse(std::span(bytes).first(ByteStream(file).read_some(bytes)));
}

// Ours is the first extension.
std::string read_comment(const File& file, const Header& header) {
  std::array<int32_t, 3> start{};  // Whether there are extensions; the first one's length and kind.
  if (header.swapped || header.vox_offset < static_cast<double>(header.size() + sizeof(start)))
    return {};
  ByteStream stream(file);
  stream.approach(header.size());
  stream.read(std::as_writable_bytes(std::span(start)));
  const auto [present, length, kind] = start;
  if (present == 0 || kind != Header::kComment || length < 8 || length > kLargestJson) return {};
  std::string comment(length - 8, '\0');
  stream.read_some(std::as_writable_bytes(std::span(comment)));
  return comment.substr(0, comment.find('\0'));
}

// The one that is compressed as the header is goes first.
SharedFile open_pixels_of_pair(const File& header) {
  fs::path stem = header.name();
  const bool gzipped = stem.extension() == ".gz";
  if (gzipped) stem.replace_extension();
  stem.replace_extension();
  std::error_code ignored;
  for (const char* extension : {gzipped ? ".img.gz" : ".img", ".IMG", ".img.gz"}) {
    if (fs::exists(stem.string() + extension, ignored))
      return std::make_shared<const File>(File::open(stem.string() + extension));
  }
  return std::make_shared<const File>(File::open(stem.string() + ".img"));
}

// Slowest first, without the sides of 1 that only fill NIfTI's fixed places.
std::pair<std::vector<Index>, std::string> shape_of(const Header& header, int together) {
  const double rank = header.dim[0];
  if (rank < 2 || rank > 7) fail(Fault::input, "it has {} axes", rank);
  std::vector<Index> shape;
  std::string letters;
  for (auto i = static_cast<int>(rank); i > 0; --i) {
    if (header.dim[i] < 0 || header.dim[i] > kMostBytes)
      fail(Fault::input, "it has a side of {}", header.dim[i]);
    if (header.dim[i] == 1 && i > 2) continue;
    shape.push_back(static_cast<Index>(header.dim[i]));
    letters += " xyztc??"[i];
  }
  if (together > 1) shape.push_back(together);
  if (together > 1) letters += 'c';
  return {shape, letters};
}

Source read_nifti(const SharedFile& file, const OpenOptions& options) {
  const Header header = read_header(*file).value();
  const auto sample = header.sample_type();
  if (!sample) {
    throw Unreadable(text("{}: NIfTI's type {} is not supported; save integers or floats",
                          file->name(), header.datatype));
  }
  auto [type, together] = *sample;
  if (const auto [slope, intercept] = header.scl;
      !options.raw && together == 1 && slope != 0 && std::isfinite(slope)) {
    type.slope = slope;
    type.intercept = std::isfinite(intercept) ? intercept : 0;
  }
  const auto [shape, letters] = shape_of(header, together);
  if (options.axes.empty() && !Axes::suit(letters, shape)) {
    throw Unreadable(text("{}: cannot tell the axes of the shape ({}); name them with --axes",
                          file->name(), join(shape, ", ")));
  }
  const Axes axes(options.axes.empty() ? letters : options.axes, shape, file->name());
  ArrayInfo info = axes.describe(*type.dtype());
  if (together == 4) info.alpha = Alpha::straight;
  // Files that give no unit mean millimetres, but for ours, and those that give no size either.
  const bool is_ours = apply_record(read_comment(*file, header), info);
  const bool sizeless =
      header.sform_code <= 0 && header.qform_code <= 0 &&
      std::ranges::count(std::span(header.pixdim).subspan(1, info.rank), 1.0) == info.rank;
  const double unit = header.micrometres_in_unit();
  const bool depth_unknown = is_ours && info.spacing[kZ] == 0;
  header.place(info, unit > 0 || is_ours || sizeless ? unit : 1e3);
  if (depth_unknown) info.spacing[kZ] = 0;

  const SharedFile pixels = header.paired ? open_pixels_of_pair(*file) : file;
  info.sources = {file->name(), pixels->name()};
  if (std::isnan(header.vox_offset) || header.vox_offset > kMostBytes)
    fail(Fault::input, "its pixels lie nowhere");
  const double least = header.paired ? 0 : static_cast<double>(header.size() + 4);
  const auto layout =
      RawLayout::dense(type, static_cast<Index>(std::max(header.vox_offset, least)), axes, shape,
                       false, chosen_time(options, axes.time_points(), file->name()));
  const bool gzipped =
      header.paired ? pixels->name().ends_with(".gz") : ByteStream(*file).is_gzipped();
  if (gzipped && layout.end(info) / kHighestRatio > pixels->size())
    fail(Fault::input, "it is too short for its shape");
  const ArrayPtr array = gzipped ? std::make_shared<GzippedArray>(pixels, info, layout)
                                 : raw_array(pixels, info, layout);
  return {
      {.format = "nifti", .codec = gzipped ? "gzip" : "none", .time_points = axes.time_points()},
      {{array}},
      true};
}

}  // namespace

bool is_nifti(const File& file) {
  return naming_damage(file.name(), "gzip", [&] { return read_header(file).has_value(); });
}

Source open_nifti(const SharedFile& file, const OpenOptions& options) {
  return naming_damage(file->name(), "NIfTI", [&] { return read_nifti(file, options); });
}

}  // namespace tilewise
