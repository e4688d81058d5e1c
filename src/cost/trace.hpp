#pragma once

#include <chrono>
#include <string_view>

#include "cost/work.hpp"

namespace tilewise {

/// Receives a span for each piece of work that a thread does.
class Tracer {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Tracer() = default;
  /// Called on the thread that did the work, as the span ends.
  virtual void record(Stage stage, std::string_view name, Clock::time_point begin) noexcept = 0;
};

/// Records its own lifetime, if there is a tracer. The name must outlive it.
class TraceSpan {
 public:
  TraceSpan(Tracer* tracer, Stage stage, std::string_view name)
      : tracer_(tracer), stage_(stage), name_(name) {
    if (tracer != nullptr) begin_ = Tracer::Clock::now();
  }
  TraceSpan(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (tracer_ != nullptr) tracer_->record(stage_, name_, begin_);
  }

 private:
  Tracer* tracer_;
  Stage stage_;
  std::string_view name_;
  Tracer::Clock::time_point begin_;
};

}  // namespace tilewise
