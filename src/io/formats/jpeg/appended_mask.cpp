// After the JPEG's last marker comes a zlib stream of bits, lowest first and with no padding
// between rows, and then the JPEG's own length in four bytes, lowest first.

#include "io/formats/jpeg/appended_mask.hpp"

#include <climits>

#include "io/codecs/byte_stream.hpp"
#include "io/decode_errors.hpp"
#include "io/read/row_reader.hpp"

namespace tilewise {
namespace {

class AppendedMaskReader final : public RowReader {
 public:
  AppendedMaskReader(Job& job, const ArrayInfo& info, const File& file, Index offset)
      : RowReader(job, info, WorkKind::inflate),
        job_(job),
        file_(file),
        width_(info.extent[kX]),
        bits_(file, offset) {
    job.budget().reserve(ByteStream::kWorkingBytes);
  }

 private:
  void decode_row(Index /*z*/, Index y, std::byte* row) override {
    const Index first = y * width_;
    // The last row may have begun this one's first byte.
    const Index shared = first % CHAR_BIT == 0 ? 0 : 1;
    const Index fresh = (first + width_ + CHAR_BIT - 1) / CHAR_BIT - bits_.position();
    if (shared > 0) bytes_.front() = bytes_.back();
    bytes_.resize(shared + fresh);
    with_corruption_context(file_.name(), "JPEG",
                            [&] { bits_.read(std::span(bytes_).subspan(shared)); });
    for (Index x = 0; x < width_; ++x) {
      const Index bit = first % CHAR_BIT + x;
      row[x] = bytes_[bit / CHAR_BIT] >> (bit % CHAR_BIT) & std::byte{1};
    }
  }

  void verify_rest() override {
    with_corruption_context(file_.name(), "JPEG", [&] {
      while (!bits_.skip_towards_end()) job_.check_cancelled();
    });
  }

  Job& job_;
  const File& file_;
  Index width_;
  ByteStream bits_;
  std::vector<std::byte> bytes_;
};

}  // namespace

ArrayPtr appended_mask(const SharedFile& file, const Extent& extent) {
  constexpr std::array kEndOfImage = {std::byte{0xFF}, std::byte{0xD9}};
  std::uint32_t length = 0;
  const Index end = file->size() - Index{sizeof(length)};
  file->read(end, std::as_writable_bytes(std::span(&length, 1)));
  if (length < file->size() / 2 || length >= end) return nullptr;
  std::array<std::byte, kEndOfImage.size()> marker{};
  file->read(length - std::ssize(marker), marker);
  if (marker != kEndOfImage) return nullptr;
  return row_array({.extent = extent}, [file, length](Job& job, const ArrayInfo& info) {
    return std::make_unique<AppendedMaskReader>(job, info, *file, length);
  });
}

}  // namespace tilewise
