#pragma once

#include "api/option_table.hpp"
#include "io/text/json.hpp"
#include "platform/sandbox.hpp"

namespace tilewise::serve {

enum class JobFile { result, preview, outlines, sidecar };

/// What a client asks of a job, checked and with its paths resolved.
class JobSpec {
 public:
  struct Folders {
    std::filesystem::path models;
    std::filesystem::path root;
  };

  /// Fails for all that is wrong and can be told without opening a file. `folder` is the job's own.
  JobSpec(const Json& request, const Folders& folders, const Sandbox& sandbox,
          const std::filesystem::path& folder);

  /// Where a request's files go, whether or not it makes them.
  static std::filesystem::path path_of(const Json& request, const std::filesystem::path& folder,
                                       JobFile file);

  /// Call it on a thread that has the sandbox. It takes over what an earlier run has left.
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
