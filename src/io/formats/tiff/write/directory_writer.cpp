#include "io/formats/tiff/write/directory_writer.hpp"

#include <bit>
#include <cmath>

#include "base/error.hpp"

namespace tilewise::tiff {
namespace {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::vector<std::byte>;

void put(Bytes& bytes, Index value, Index width) {
  const auto low = bytes_at(&value, width);
  bytes.insert(bytes.end(), low.begin(), low.end());
}

}  // namespace

Appender::Span Appender::append(std::span<const std::byte> bytes) {
  const Span span = {end_.fetch_add(std::ssize(bytes)), std::ssize(bytes)};
  file_.write(span.offset, bytes);
  file_.write_behind({span.offset, span.offset + span.length});
  return span;
}

Index Appender::append_aligned(std::span<const std::byte> bytes) {
  end_ = round_up(end_, offset_bytes());
  return append(bytes).offset;
}

void Appender::chain(Index link, Index directory) const {
  ensure(big_ || end_ <= kMaxClassicBytes, "a classic TIFF stays under 4 GiB");
  if (link > 0) return file_.write(link, bytes_at(&directory, offset_bytes()));
  Bytes header;
  put(header, TIFF_LITTLEENDIAN, 2);
  put(header, big_ ? TIFF_VERSION_BIG : TIFF_VERSION_CLASSIC, 2);
  if (big_) put(header, offset_bytes(), 4);
  put(header, directory, offset_bytes());
  file_.write(0, header);
}

void DirectoryWriter::add(int tag, TIFFDataType type, Index count,
                          std::span<const std::byte> values) {
  const Index offset_bytes = file_.offset_bytes();
  Bytes& entry = entries_[tag];
  put(entry, tag, 2);
  put(entry, type, 2);
  put(entry, count, offset_bytes);
  if (std::ssize(values) > offset_bytes)
    return put(entry, file_.append_aligned(values), offset_bytes);
  entry.insert(entry.end(), values.begin(), values.end());
  entry.resize(4 + 2 * offset_bytes);
}

void DirectoryWriter::add_shorts(int tag, const std::vector<int>& values) {
  Bytes bytes;
  for (const int value : values) put(bytes, value, 2);
  add(tag, TIFF_SHORT, std::ssize(values), bytes);
}

void DirectoryWriter::add_long(int tag, Index value) {
  add(tag, TIFF_LONG, 1, bytes_at(&value, 4));
}

void DirectoryWriter::add_text(int tag, std::string value) {
  add(tag, TIFF_ASCII, std::ssize(value) + 1, bytes_at(value.data(), std::ssize(value) + 1));
}

void DirectoryWriter::add_rationals(int tag, const std::vector<double>& values) {
  constexpr double kLargest = UINT32_MAX;
  Bytes bytes;
  for (const double value : values) {
    const double denominator = std::floor(std::clamp(kLargest / (value + 1), 1.0, 1e9));
    put(bytes, std::llround(std::min(value * denominator, kLargest)), 4);
    put(bytes, std::llround(denominator), 4);
  }
  add(tag, TIFF_RATIONAL, std::ssize(values), bytes);
}

void DirectoryWriter::add_doubles(int tag, const std::vector<double>& values) {
  add(tag, TIFF_DOUBLE, std::ssize(values), std::as_bytes(std::span(values)));
}

void DirectoryWriter::add_offsets(int tag, std::span<const Index> values) {
  if (file_.is_big()) return add(tag, TIFF_LONG8, std::ssize(values), std::as_bytes(values));
  const std::vector<uint32_t> narrow(values.begin(), values.end());
  add(tag, TIFF_LONG, std::ssize(values), std::as_bytes(std::span(narrow)));
}

Index DirectoryWriter::write(Index next_directory) {
  Bytes bytes;
  put(bytes, std::ssize(entries_), file_.is_big() ? 8 : 2);
  for (const auto& [tag, entry] : entries_) bytes.insert(bytes.end(), entry.begin(), entry.end());
  put(bytes, next_directory, file_.offset_bytes());
  return file_.append_aligned(bytes);
}

}  // namespace tilewise::tiff
