#pragma once

#include "io/read/chunked_array.hpp"
#include "io/text/json.hpp"

namespace tilewise::zarr {

/// The metadata of a Zarr group or an array.
struct Node {
  /// Returns nothing if the folder is neither a group nor an array. Throws ErrorKind::input if its
  /// metadata is damaged.
  static std::optional<Node> read(const std::filesystem::path& folder);

  bool is_array() const { return array.is_object(); }
  /// OME's attributes, wherever its version keeps them.
  const Json& ome() const;
  /// Fails unless `path` leads to a node within this one.
  Node child(const std::string& path) const;

  std::filesystem::path folder;
  int version = 2;
  Json array;
  Json attributes;
};

/// One file of metadata, if it exists. Throws ErrorKind::input if it is damaged.
std::optional<Json> read_json(const std::filesystem::path& path);

/// Returns an array's chunks, and the name of their codecs for `Storage::codec`.
std::pair<std::shared_ptr<const ChunkStore>, std::string> open_store(const Node& node);

}  // namespace tilewise::zarr
