#include "io/codecs/codecs.hpp"

#include <blosc.h>
#include <crc32c/crc32c.h>
#include <libdeflate.h>
#include <lz4.h>
#include <zstd.h>

#include <cstring>
#include <ranges>

#include "backend/host_kernels.hpp"
#include "io/decode_errors.hpp"

namespace tilewise {
namespace {

using In = std::span<const std::byte>;
using Out = std::span<std::byte>;

constexpr std::string_view kNames[] = {"zlib", "gzip",    "zstd",   "blosc",     "lz4",
                                       "lzf",  "shuffle", "crc32c", "fletcher32"};
constexpr Index kFailed = -1;
constexpr Index kChecksumBytes = 4;
constexpr Index kStateBytes = kMiB;
constexpr Index kLargestBloscBlock = 2 * kMiB;
constexpr Index kBloscBlocksInWork = 4;

// Gathers the first bytes of all samples, then the second bytes, and so on, or undoes that.
Index shuffle(In from, Out to, Index sample_bytes, bool undo) {
  const Index count = std::ssize(from) / sample_bytes;
  const Box row = Box::of({1, 1, count});
  const auto view = [&](const std::byte* data, Index byte, bool gathered) {
    View bytes = View::dense(const_cast<std::byte*>(data), DType::u8, 1, row);
    bytes.data += gathered ? byte * count : byte;
    bytes.stride[kX] = gathered ? 1 : sample_bytes;
    return bytes;
  };
  for (Index byte = 0; byte < sample_bytes; ++byte)
    cpu::strided_copy(view(from.data(), byte, undo), view(to.data(), byte, !undo));
  std::ranges::copy(from.subspan(count * sample_bytes), to.begin() + count * sample_bytes);
  return std::ssize(from);
}

// A control byte below 32 counts literals. Any other starts a length and a distance back.
Index undo_lzf(In from, Out to) {
  constexpr Index kLongMatch = 7;
  Index in = 0;
  Index out = 0;
  const auto next = [&] { return in++ < std::ssize(from) ? static_cast<Index>(from[in - 1]) : 0; };
  while (in < std::ssize(from)) {
    const Index control = next();
    const bool literal = control >> 5 == 0;
    const Index length =
        literal ? control + 1 : 2 + (control >> 5) + (control >> 5 == kLongMatch ? next() : 0);
    const Index distance = literal ? 0 : ((control & 31) << 8) + next() + 1;
    if (distance > out || out + length > std::ssize(to)) return kFailed;
    for (const Index end = out + length; out < end; ++out)
      to[out] = literal ? static_cast<std::byte>(next()) : to[out - distance];
  }
  return in == std::ssize(from) ? out : kFailed;
}

// HDF5's variant of Fletcher-32 sums big-endian words, and a sum that has been above 0 never
// returns to 0.
uint32_t fletcher32_of(In bytes) {
  constexpr uint64_t kModulus = 0xFFFF;
  constexpr size_t kBytesBetweenFolds = 1 << 20;  // The sums stay within 64 bits.
  const auto fold = [](uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % kModulus + 1; };
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  uint64_t sum = 0;
  uint64_t sum_of_sums = 0;
  for (size_t i = 0; i < bytes.size();) {
    const size_t end = std::min(i + kBytesBetweenFolds, bytes.size());
#pragma GCC unroll 4
    for (; i < end - 1; i += 2)
      sum_of_sums += sum += static_cast<uint16_t>(data[i] << 8 | data[i + 1]);
    if (i < end) sum_of_sums += sum += data[i++] << 8;
    sum = fold(sum);
    sum_of_sums = fold(sum_of_sums);
  }
  return sum_of_sums << 16 | sum;
}

uint32_t checksum_by(Codec codec, In bytes) {
  return codec == Codec::crc32c ? crc32c_of(bytes) : fletcher32_of(bytes);
}

bool is_checksum(Codec codec) { return codec == Codec::crc32c || codec == Codec::fletcher32; }

Index check_sum(Codec codec, In from, Out to) {
  if (std::ssize(from) < kChecksumBytes) return kFailed;
  const In body = from.first(from.size() - kChecksumBytes);
  uint32_t stated = 0;
  std::memcpy(&stated, from.last(kChecksumBytes).data(), kChecksumBytes);
  if (stated != checksum_by(codec, body)) return kFailed;
  std::ranges::copy(body, to.begin());
  return std::ssize(body);
}

int as_int(size_t size) { return static_cast<int>(std::min<size_t>(size, INT32_MAX)); }

Index undo_blosc(In from, Out to) {
  size_t length = 0;
  if (blosc_cbuffer_validate(from.data(), from.size(), &length) != 0 || length > to.size())
    return kFailed;
  // Blosc reports a failed allocation just as it does corrupt data, but only corruption must recur.
  const auto decompress = [&] { return blosc_decompress_ctx(from.data(), to.data(), length, 1); };
  const int result = decompress();
  return result >= 0 ? result : decompress();
}

// numcodecs stores the decoded length, and then one LZ4 block.
Index undo_lz4(In from, Out to) {
  if (from.size() < sizeof(int32_t)) return kFailed;
  const In block = from.subspan(sizeof(int32_t));
  return LZ4_decompress_safe(reinterpret_cast<const char*>(block.data()),
                             reinterpret_cast<char*>(to.data()), as_int(block.size()),
                             as_int(to.size()));
}

}  // namespace

std::string name_of(std::span<const Codec> codecs) {
  std::vector<std::string_view> names(codecs.size());
  std::ranges::transform(codecs, names.begin(),
                         [](Codec codec) { return kNames[static_cast<int>(codec)]; });
  return names.empty() ? "none" : join(names, " + ");
}

bool compresses(std::span<const Codec> codecs) {
  return std::ranges::any_of(
      codecs, [](Codec codec) { return codec != Codec::shuffle && !is_checksum(codec); });
}

WorkKind decoding_work_kind(std::span<const Codec> codecs) {
  if (!compresses(codecs)) return WorkKind::read;
  const auto deflates = [](Codec codec) { return codec == Codec::zlib || codec == Codec::gzip; };
  return std::ranges::any_of(codecs, deflates) ? WorkKind::inflate : WorkKind::unzstd;
}

WorkKind encoding_work_kind(std::span<const Codec> codecs) {
  if (!compresses(codecs)) return WorkKind::sync;
  return decoding_work_kind(codecs) == WorkKind::inflate ? WorkKind::deflate : WorkKind::zstd;
}

Index encoded_bound(Index bytes) { return bytes + bytes / 16 + 4 * kKiB; }

uint32_t crc32c_of(In bytes, uint32_t so_far) {
  return crc32c::Extend(so_far, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

void ChunkCodec::claim(Budget& budget, Index chunk_bytes, int count) {
  budget.claim(2 * encoded_bound(chunk_bytes) * count);
  budget.reserve(count *
                 (kStateBytes + kBloscBlocksInWork * std::min(chunk_bytes, kLargestBloscBlock)));
}

ChunkCodec::ChunkCodec(Budget& budget, Index chunk_bytes, Index sample_bytes)
    : chunk_bytes_(chunk_bytes),
      sample_bytes_(sample_bytes),
      current_(budget.allocate(encoded_bound(chunk_bytes))),
      spare_(budget.allocate(encoded_bound(chunk_bytes))) {}

Out ChunkCodec::input(Index length) {
  if (length < 0 || length > current_.size()) throw InputError("it is too long");
  length_ = length;
  return content();
}

Index ChunkCodec::decode_with(Codec codec, In from, Out to) {
  switch (codec) {
    case Codec::zlib:
    case Codec::gzip: {
      const auto inflate =
          codec == Codec::zlib ? libdeflate_zlib_decompress : libdeflate_gzip_decompress;
      if (!inflater_)
        inflater_ = own_or_throw(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
      size_t length = 0;
      const auto result =
          inflate(inflater_.get(), from.data(), from.size(), to.data(), to.size(), &length);
      return result == LIBDEFLATE_SUCCESS ? static_cast<Index>(length) : kFailed;
    }
    case Codec::zstd: {
      if (!zstd_decoder_) zstd_decoder_ = own_or_throw(ZSTD_createDCtx(), ZSTD_freeDCtx);
      const size_t length =
          ZSTD_decompressDCtx(zstd_decoder_.get(), to.data(), to.size(), from.data(), from.size());
      return ZSTD_isError(length) != 0 ? kFailed : static_cast<Index>(length);
    }
    case Codec::blosc: return undo_blosc(from, to);
    case Codec::lz4: return undo_lz4(from, to);
    case Codec::lzf: return undo_lzf(from, to);
    case Codec::shuffle: return shuffle(from, to, sample_bytes_, true);
    case Codec::crc32c:
    case Codec::fletcher32: break;
  }
  return check_sum(codec, from, to);
}

In ChunkCodec::decode(std::span<const Codec> codecs) {
  for (const Codec codec : std::views::reverse(codecs)) {
    length_ = decode_with(codec, content(), bytes_at(spare_.data(), spare_.size()));
    if (length_ < 0) throw InputError("{} rejects it", kNames[static_cast<int>(codec)]);
    std::swap(current_, spare_);
  }
  if (length_ != chunk_bytes_) throw InputError("it has {} of {} bytes", length_, chunk_bytes_);
  return content();
}

void ChunkCodec::shuffle_blosc_blocks() {
  for (Index at = 0; at < length_; at += ZstdEncoder::kBloscBlockBytes) {
    const Index size = std::min(ZstdEncoder::kBloscBlockBytes, length_ - at);
    shuffle(bytes_at(current_.data() + at, size), bytes_at(spare_.data() + at, size), sample_bytes_,
            false);
  }
  std::swap(current_, spare_);
}

Index ChunkCodec::encode_with(Codec codec, In from, Out to) {
  if (codec == Codec::shuffle) return shuffle(from, to, sample_bytes_, false);
  if (codec == Codec::blosc) {
    if (!zstd_encoder_) zstd_encoder_.emplace(kBloscLevel);
    return zstd_encoder_->encode_blosc(from, sample_bytes_, to);
  }
  ensure(codec == Codec::zlib || codec == Codec::gzip,
         "chunks are encoded with a codec that has an encoder");
  if (!deflater_)
    deflater_ = own_or_throw(libdeflate_alloc_compressor(kZlibLevel), libdeflate_free_compressor);
  const auto compress = codec == Codec::zlib ? libdeflate_zlib_compress : libdeflate_gzip_compress;
  return static_cast<Index>(
      compress(deflater_.get(), from.data(), from.size(), to.data(), to.size()));
}

In ChunkCodec::encode(std::span<const Codec> codecs) {
  for (const Codec codec : codecs) {
    if (is_checksum(codec)) {
      ensure(length_ + kChecksumBytes <= current_.size(), "a checksum fits behind its chunk");
      const uint32_t sum = checksum_by(codec, content());
      std::memcpy(current_.data() + length_, &sum, kChecksumBytes);
      length_ += kChecksumBytes;
      continue;
    }
    if (codec == Codec::blosc && sample_bytes_ > 1) shuffle_blosc_blocks();
    length_ = encode_with(codec, content(), bytes_at(spare_.data(), spare_.size()));
    ensure(length_ > 0, "an encoded chunk fits its buffer");
    std::swap(current_, spare_);
  }
  return content();
}

}  // namespace tilewise
