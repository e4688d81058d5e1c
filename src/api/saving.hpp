#pragma once

#include "api/objects.hpp"
#include "io/create.hpp"
#include "io/write/output_file.hpp"

namespace tilewise {

/// An image's output file, with any preview, table and GeoJSON outlines, from opening until
/// `commit` gives them their final names.
class PendingOutput {
 public:
  /// The arguments must outlive it.
  PendingOutput(const Image& image, const std::filesystem::path& path, const SaveOptions& options);

  std::unique_ptr<Sink> make_sink(Job& job, Index time);

  /// Plans the root's work on one time point. `layout` is its sink's, if there are other ranks.
  JobBody plan(Job& job, Index time = 0, const Sink::Layout& layout = {});
  bool can_resume() const { return output_ && output_->can_resume(); }
  void sync();
  void commit();

 private:
  const Image& image_;
  std::filesystem::path path_;
  ArrayInfo info_;
  ObjectOutputs measurements_;
  std::unique_ptr<Output> output_;  // Null if the path names the table.
  std::optional<OutputFile> table_;
  // These are made from the pixels on their way to the output.
  std::optional<OutputFile> preview_;
  std::optional<OutputFile> outlines_;
};

/// What `tilewise batch` passes to the save of each of its files.
struct BatchContext {
  BufferCache* buffer_cache = nullptr;
  /// Called when the files are complete, just before they lose their .partial suffix.
  std::function<void()> before_commit;
};

/// Runs `Image::save` as a collective. Each rank computes a part, and rank 0 writes the files.
Report save_distributed(ProcessGroup& group, const Image& image, const std::filesystem::path& path,
                        const SaveOptions& options, const Resources& resources,
                        const BatchContext& batch = {});

/// Returns the resources with the output's folder as `scratch`, unless that or $TMPDIR is set.
Resources with_scratch_beside(const std::filesystem::path& path, Resources resources);

}  // namespace tilewise
