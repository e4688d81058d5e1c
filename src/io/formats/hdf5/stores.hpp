#pragma once

#include "io/formats/hdf5/api.hpp"
#include "io/open.hpp"
#include "io/read/chunked_array.hpp"

namespace tilewise::hdf5 {

/// An open dataset.
struct Dataset {
  /// Fails if it is not made of numbers.
  Dataset(const LibraryLock& h5, Id opened, SharedFile through, std::string within);

  Id id;
  Id creation;                     ///< Its creation properties.
  SharedFile named;                ///< The file that the user named.
  std::string path;                ///< The dataset's path within that file.
  std::string name;                ///< The file and the path, for messages.
  SharedFile file;                 ///< The file that holds it, which a link may have led to.
  std::vector<std::string> parts;  ///< The files that a virtual dataset is made from.
  std::vector<Index> shape;
  std::optional<StoredType> type;  ///< As it is stored, if we can convert that ourselves.
};

/// Returns the group that holds a dataset.
std::optional<Id> parent_of(const LibraryLock& h5, hid_t root, const Dataset& dataset);

/// Fails because we cannot interpret the dataset as `meaning`, and suggests --raw.
[[noreturn]] void refuse_unless_raw(const Dataset& dataset, std::string_view meaning);

/// The library gives the fill value for a virtual dataset's missing source. This fails instead.
void check_virtual_sources(const LibraryLock& h5, const Dataset& dataset);

/// Returns the dataset's chunks, and the name of their codecs for `Storage::codec`. Where we cannot
/// find or decode them ourselves, the library does, one at a time.
std::pair<std::shared_ptr<const ChunkStore>, std::string> open_store(const LibraryLock& h5,
                                                                     const Dataset& dataset);

}  // namespace tilewise::hdf5
