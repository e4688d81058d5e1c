#pragma once

#include <functional>

#include "array/sink.hpp"

namespace tilewise {

/// Makes the sink for one time point of a file. Each time point is a Job of its own, and they run
/// in order. It may be called for several jobs of one time point, of which only the last runs.
using SinkMaker = std::function<std::unique_ptr<Sink>(Job& job, Index time)>;

inline constexpr std::string_view kCompressionNames[] = {"none", "jpeg", "deflate", "zstd", "lzw"};

/// An output file or folder that is being written. It appears under its name only when it is
/// committed.
class Output {
 public:
  /// All referenced objects must outlive the output.
  struct Request {
    const std::filesystem::path& path;
    const ArrayInfo& info;
    const SaveOptions& options;
    /// Everything that determines the pixels, besides the sources' content. Empty if that is
    /// unknown.
    const std::vector<std::string>& fingerprint;
  };

  virtual ~Output() = default;

  /// Has the contract of a SinkMaker.
  virtual std::unique_ptr<Sink> make_sink(Job& job, Index time) = 0;
  virtual void sync() = 0;
  virtual void commit() = 0;
  /// Whether what has been done so far will be kept for `SaveOptions::resume`.
  virtual bool can_resume() const { return false; }
};

/// Chooses the format by the name's extension. Fails if there is none, if it cannot hold an array
/// of this rank or these options, or if the file exists and may not be overwritten.
std::unique_ptr<Output> open_output(const Output::Request& request);
/// Makes the checks of `open_output` that need only the name and the options.
void check_output_format(const std::filesystem::path& path, const SaveOptions& options);

/// What an array must be turned into before a format can hold it.
struct OutputRequirements {
  DType dtype;
  /// The format cannot hold an Alpha::mask, or only as a channel that the user deselected.
  bool drops_mask;
  bool applies_scale;  ///< The format's readers apply `Band::scale`, so values can stay unscaled.
};
OutputRequirements output_requirements(const std::filesystem::path& path, const ArrayInfo& info);

/// The file or folder that `open_output` would write.
std::filesystem::path output_path(const std::filesystem::path& path);

}  // namespace tilewise
