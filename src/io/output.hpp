#pragma once

#include "core/file.hpp"
#include "core/sink.hpp"

namespace tilewise {

inline constexpr std::string_view kCompressionNames[] = {"none", "jpeg", "deflate", "zstd", "lzw"};

/// A result on its way to the disk. It appears under its name only when it is committed.
class Output {
 public:
  /// All must outlive the output.
  struct Request {
    const std::filesystem::path& path;
    const ArrayInfo& info;
    const SaveOptions& options;
    /// What decides the pixels, beside the content of the sources. Empty if that cannot be told.
    const std::vector<std::string>& recipe;
  };

  virtual ~Output() = default;

  /// As a SinkMaker.
  virtual std::unique_ptr<Sink> make_sink(Job& job, Index time) = 0;
  virtual void sync() = 0;
  virtual void commit() = 0;
  /// Whether what has been done so far will be kept for `SaveOptions::resume`.
  virtual bool can_resume() const { return false; }
};

/// Takes the format from the name's extension. Fails if there is none, if it cannot take an array
/// of this rank or these options, or if the name is taken.
std::unique_ptr<Output> open_output(const Output::Request& request);
/// Those of its checks that need only the name and the options.
void check_output_format(const std::filesystem::path& path, const SaveOptions& options);

/// What an array must be turned into before a format can hold it.
struct OutputNeeds {
  DType dtype;
  bool drops_mask;     ///< It has no way to hold one, or only as a channel that the user left out.
  bool applies_scale;  ///< Its readers do, so values that are read scaled can stay as stored.
};
OutputNeeds needs_of_output(const std::filesystem::path& path, const ArrayInfo& info);

/// The file or folder that `open_output` would write.
std::filesystem::path output_place(const std::filesystem::path& path);

}  // namespace tilewise
