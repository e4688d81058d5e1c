#pragma once

#include <mutex>

#include "cost/trace.hpp"
#include "io/write/output_file.hpp"

namespace tilewise {

/// A trace in the JSON format of Chrome's tracing, which Perfetto opens. It is written as it comes,
/// so it holds little memory.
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
