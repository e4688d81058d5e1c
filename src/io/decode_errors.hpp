#pragma once

#include "base/error.hpp"
#include "pipeline/job.hpp"

// Parsers and codecs throw ErrorKind::input with a short reason. These helpers make the whole
// message.

namespace tilewise {

/// The file is valid, but holds what we cannot read. The message is complete.
using Unreadable = ErrorOf<ErrorKind::input, struct UnreadableTag>;

/// Throws Unreadable for a format that we know and do not read. `advice` says how to convert it.
[[noreturn]] void refuse_format(std::string_view file, std::string_view format,
                                const Message& advice);
inline constexpr std::string_view kUseBioFormats =
    "convert it to OME-TIFF with Bio-Formats' bfconvert";
inline constexpr std::string_view kUseGdal = "convert it to GeoTIFF with gdal_translate";
inline constexpr std::string_view kUseLibRaw = "develop it to TIFF with LibRaw or darktable";

/// Whether an error reports corrupt data.
bool is_corruption(const Error& error);

/// Whether a library's message reports a failed allocation. This is for libtiff, OpenJPEG,
/// OpenSlide and PROJ, which have neither an error code for that nor an allocator hook.
bool reports_out_of_memory(std::string_view message);
/// Throws std::bad_alloc or ErrorKind::input for a message of one of those libraries.
[[noreturn]] void throw_library_error(std::string_view message);

/// Takes ownership of what a C library has allocated. Throws std::bad_alloc if that is null.
template <class T, class Free>
std::unique_ptr<T, Free> own_or_throw(T* object, Free free) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, free};
}

/// Runs `decode`. If it finds bad input, fails with a message that names the file.
template <class Decode>
auto with_corruption_context(std::string_view file, std::string_view format, Decode decode) {
  try {
    return decode();
  } catch (const Error& error) {
    if (!is_corruption(error) || !error.parts().subject.empty()) throw;
    throw InputError(file, "this {} file is damaged or truncated ({})", format, error.message())
        .with_hint("copy it again");
  }
}

/// What to do about the tiles of a file that cannot be decoded.
struct CorruptionPolicy {
  std::string file;
  std::string_view unit;  ///< Such as "tile".
  bool skip = false;

  /// Call it while handling `error`. Fails, or warns that `piece` is filled with the background.
  /// `rank` is the image's number of spatial axes, as in `ArrayInfo::rank`.
  void report(Job& job, const Box& piece, int rank, const Error& error) const;
};

/// Fails if a tile of this many bytes is past the limit.
void check_chunk_bytes(double bytes, std::string_view file);

}  // namespace tilewise
