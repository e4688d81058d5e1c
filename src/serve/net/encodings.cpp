#define ZLIB_CONST
#include "serve/net/encodings.hpp"

#include <zlib.h>

#include <charconv>

#include "base/parse.hpp"
#include "io/text/json.hpp"

namespace tilewise::serve {
namespace {

// zlib's windowBits argument also selects the wrapper.
constexpr int kZlibWrapper = MAX_WBITS;
constexpr int kGzipWrapper = MAX_WBITS + 16;
constexpr int kNoWrapper = -MAX_WBITS;
constexpr Index kCodecBytes = 320 * kKiB;

using ZlibStream = std::unique_ptr<z_stream, int (*)(z_stream*)>;

z_stream stream_over(std::string_view bytes) {
  return {.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
          .avail_in = static_cast<uInt>(bytes.size())};
}

// Some clients leave out the wrapper that HTTP's "deflate" should have.
bool has_zlib_wrapper(std::string_view bytes) {
  constexpr int kCheckDivisor = 31;
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(bytes[i]); };
  return bytes.size() >= 2 && byte(0) % 16 == Z_DEFLATED &&
         (byte(0) * 256 + byte(1)) % kCheckDivisor == 0;
}

std::string_view first_accepted(std::string_view accepted) {
  for (const std::string_view item : split(accepted, ',')) {
    const std::vector<std::string_view> parts = split(item, ';');
    const std::string_view name = trimmed(parts.front());
    const bool is_refused =
        parts.size() > 1 && parts[1].find_first_of("123456789") == std::string_view::npos;
    if ((name == "gzip" || name == "deflate") && !is_refused) return name;
  }
  return {};
}

// Most clients accept gzip unasked, and it would take far longer than it saves on raw floats.
bool shrinks_well(std::string_view body) {
  std::array<Bytef, 12 * kKiB> packed{};
  const std::string_view sample = body.substr(body.size() / 2, 16 * kKiB);
  uLongf size = sample.size() * 3 / 4;
  return compress2(packed.data(), &size, reinterpret_cast<const Bytef*>(sample.data()),
                   sample.size(), Z_BEST_SPEED) == Z_OK;
}

}  // namespace

void decompress(Call& call, const RequestHandler& handler) {
  const std::string encoding = std::exchange(call.encoding, {});
  if (encoding.empty() || encoding == "identity") return;
  if (encoding != "gzip" && encoding != "deflate")
    refuse(Status::unknown_encoding, "the encoding '{}' is not supported; use gzip or deflate",
           encoding);
  const std::string packed = std::exchange(call.body, {});
  Lease working = std::exchange(call.lease, Lease(handler.pool));
  working.admit(kCodecBytes);
  z_stream stream = stream_over(packed);
  const int wrapper = encoding == "gzip"         ? kGzipWrapper
                      : has_zlib_wrapper(packed) ? kZlibWrapper
                                                 : kNoWrapper;
  if (inflateInit2(&stream, wrapper) != Z_OK) throw std::bad_alloc();
  const ZlibStream ending(&stream, inflateEnd);
  std::string piece(64 * kKiB, '\0');
  for (int status = Z_OK; status != Z_STREAM_END || stream.avail_in > 0;) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // A gzip file may have several members.
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END)
      refuse(Status::malformed, "the body is not valid {}", encoding);
    const std::string_view bytes(piece.data(), piece.size() - stream.avail_out);
    handler.check_size(call.body.size() + bytes.size());
    append_to_body(call, bytes);
  }
}

void compress(Reply& reply, std::string_view accepted, MemoryPool& pool) {
  const std::string_view encoding = first_accepted(accepted);
  if (encoding.empty() || !std::in_range<int>(reply.body.size())) return;
  const Lease working(pool, kCodecBytes);
  if (!shrinks_well(reply.body)) return;
  z_stream stream = stream_over(reply.body);
  constexpr int kMemoryLevel = 8;
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                   encoding == "gzip" ? kGzipWrapper : kZlibWrapper, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const ZlibStream ending(&stream, deflateEnd);
  Lease lease(pool, static_cast<Index>(deflateBound(&stream, reply.body.size())));
  std::string packed(lease.bytes(), '\0');
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  ensure(deflate(&stream, Z_FINISH) == Z_STREAM_END, "a compressed body fits its bound");
  packed.resize(stream.total_out);
  reply.body = std::move(packed);
  reply.lease = std::move(lease);
  reply.headers.emplace_back("content-encoding", encoding);
}

std::string percent_encoded(std::string_view input, std::string_view safe) {
  std::string encoded;
  for (const char c : input) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain =
        (c > 0 && std::isalnum(byte) != 0) || safe.find(c) != std::string_view::npos;
    encoded += is_plain ? std::string{c} : text("%{:02X}", byte);
  }
  return encoded;
}

std::string percent_decoded(std::string_view input) {
  std::string decoded;
  for (const char* at = input.begin(); at != input.end();) {
    unsigned char byte = 0;
    const bool is_escape = *at == '%' && input.end() - at > 2 &&
                           std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    decoded += is_escape ? static_cast<char>(byte) : *at;
    at += is_escape ? 3 : 1;
  }
  return decoded;
}

std::string utf8_name(const std::string& name) {
  const bool is_ascii = std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
  return is_ascii || as_utf8(name) == name ? name : percent_encoded(name, " -._");
}

}  // namespace tilewise::serve
