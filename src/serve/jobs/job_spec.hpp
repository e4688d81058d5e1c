#pragma once

#include "api/option_table.hpp"
#include "io/text/json.hpp"
#include "platform/sandbox.hpp"

namespace tilewise::serve {

/// A job's files: its result, a PNG preview, GeoJSON polygons of labels, a CSV of objects, and
/// GDAL's .aux.xml.
enum class JobFile { result, preview, outlines, table, sidecar };

/// A client's request for a background `transform` or `infer`, validated and with its paths
/// resolved.
class JobSpec {
 public:
  struct Folders {
    std::filesystem::path models;
    std::filesystem::path root;
  };

  /// Fails on any error that shows without opening a file. `folder` is the job's output folder.
  JobSpec(const Json& request, const Folders& folders, const Sandbox& sandbox,
          const std::filesystem::path& folder);

  /// Returns the path of one of a job's files, whether or not the request asks for that file.
  static std::filesystem::path path_of(const Json& request, const std::filesystem::path& folder,
                                       JobFile file);

  /// Runs the job, resuming any partial Zarr output. The thread's `Sandbox::current` must be set.
  Report run(const Resources& resources);

 private:
  void set(const std::string& name, const Json& value, bool infers);

  std::filesystem::path model_;  // Empty for a transform.
  std::filesystem::path input_;
  std::filesystem::path output_;
  std::filesystem::path preview_;
  Settings settings_;
};

}  // namespace tilewise::serve
