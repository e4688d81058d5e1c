#pragma once

#include <chrono>
#include <string_view>

#include "core/effort.hpp"

namespace tilewise {

/// Takes what each thread did, and when.
class Timeline {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Timeline() = default;
  /// Called on the thread that did it, as it ends.
  virtual void record(Stage stage, std::string_view name, Clock::time_point begin) noexcept = 0;
};

/// Records its own lifetime, if there is a timeline. The name must outlive it.
class Span {
 public:
  Span(Timeline* timeline, Stage stage, std::string_view name)
      : timeline_(timeline), stage_(stage), name_(name) {
    if (timeline != nullptr) begin_ = Timeline::Clock::now();
  }
  Span(const Span&) = delete;
  ~Span() {
    if (timeline_ != nullptr) timeline_->record(stage_, name_, begin_);
  }

 private:
  Timeline* timeline_;
  Stage stage_;
  std::string_view name_;
  Timeline::Clock::time_point begin_;
};

}  // namespace tilewise
