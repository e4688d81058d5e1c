#pragma once

#include <tiffio.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "platform/file.hpp"

namespace tilewise::tiff {

/// A libtiff handle with a file offset and an error message of its own. For one thread at a time.
class Handle {
 public:
  /// Reads a file's directory at `offset`, or its first. If `mapped`, the file is memory-mapped,
  /// and what is read stays resident until `drop_pages`.
  static Handle reading(const File& file, Index offset = 0, bool mapped = false);
  /// Makes a handle for encoding, which writes only to the buffer that is passed to `capture`.
  static Handle writing();

  TIFF* get() const { return state_->tiff; }
  /// Throws ErrorKind::input with libtiff's message unless `succeeded`. Throws std::bad_alloc if
  /// libtiff has reported a failed allocation since the last check, even one that it survived.
  void check(bool succeeded) const;
  void drop_pages() const;

  /// Sends the bytes that libtiff writes from now on to `buffer`, or discards them if it is empty.
  void capture(std::span<std::byte> buffer) const;
  Index captured() const { return state_->captured; }

  /// The tag's value, or the standard's default, or else `fallback`.
  template <class T>
  T field(uint32_t tag, T fallback = {}) const {
    TIFFGetFieldDefaulted(get(), tag, &fallback);
    return fallback;
  }
  /// The values of a tag that has a count. None unless they have the size of T.
  template <class T>
  std::span<const T> array(uint32_t tag) const {
    const std::span<const std::byte> bytes = values(tag, sizeof(T));
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  std::string_view text(uint32_t tag) const;

 private:
  /// Bytes that are read in place of the file's.
  struct Patch {
    Index offset = 0;
    std::string bytes;
  };
  struct State {
    ~State();

    TIFF* tiff = nullptr;
    const File* file = nullptr;
    Index position = 0;
    std::vector<Patch> patches;
    std::span<std::byte> mapping;
    std::span<std::byte> target;
    Index captured = 0;
    std::string problem;
    bool corrupt = false;  // Set for corrupt data that a library only warns about.
    bool is_out_of_memory = false;
    bool has_refused_size = false;
  };
  struct Callbacks;

  void check_copied_tags() const;
  std::span<const std::byte> values(uint32_t tag, int size) const;

  Handle(const File* file, const char* mode, std::vector<Patch> patches = {});

  std::unique_ptr<State> state_;
};

}  // namespace tilewise::tiff
