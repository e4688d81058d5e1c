#pragma once

#include <mutex>

#include "array/sink.hpp"
#include "cost/trace.hpp"
#include "io/write/output_file.hpp"
#include "platform/file.hpp"

// The files that a run writes about its result: a preview, a table of scores and a trace.

namespace tilewise {

/// Passes pixels on to `sink`, and at the end writes a small PNG picture of them to `file`. Labels
/// are coloured, types other than uint8 are stretched to their range, and a volume shows its
/// middle plane.
std::unique_ptr<Sink> with_preview(std::unique_ptr<Sink> sink, Job& job, const ArrayInfo& info,
                                   const File& file);

// Text files for results that have no spatial axes.

/// Writes {"version": 1, "values": [...], "names": [...]}. NaN and infinities are null.
std::unique_ptr<Sink> make_json_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& options);
/// The columns are channel, name and value.
std::unique_ptr<Sink> make_csv_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& options);

/// The name that goes with one value: its channel's, or for a single label its class's. Empty if
/// there is none.
std::string name_of_score(const ArrayInfo& info, int channel, float value);
/// Returns the shortest digits that round-trip.
std::string digits_of_score(float value);

/// A trace in the JSON format of Chrome's tracing, which Perfetto opens. It is written
/// incrementally, so it holds little memory.
class TraceFile final : public Tracer {
 public:
  static constexpr Index kHeldBytes = Index{256} * 1024;

  /// Replaces an earlier trace, and no other file.
  TraceFile(const std::filesystem::path& path, std::span<const std::filesystem::path> inputs);

  void record(Stage stage, std::string_view name, Clock::time_point begin) noexcept override;
  /// Throws the first error that there was in writing.
  void commit();

 private:
  void flush();

  OutputFile file_;
  Clock::time_point started_ = Clock::now();
  std::mutex mutex_;
  std::string pending_;
  Index written_ = 0;
  std::exception_ptr error_;
};

}  // namespace tilewise
