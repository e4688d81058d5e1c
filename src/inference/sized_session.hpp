#pragma once

#include <mutex>

#include "model/ort/shape_inference.hpp"
#include "model/ort/window_session.hpp"
#include "pipeline/job.hpp"

namespace tilewise {

/// A session of ONNX Runtime that is made, and tried on one window, only once a job has room for
/// it. Until then its output's shape is inferred, and its memory is estimated. Thread-safe.
class SizedSession {
 public:
  /// The C library keeps some of what is freed, so a heap gets only a part of its claim.
  static constexpr Index kClaimed = 5;
  static constexpr Index kUsable = 4;

  struct Needs {
    Index call_bytes = 0;
    double call_seconds = 0;
    const OrtWindowSession* session = nullptr;  ///< Null if the job cannot hold those bytes.
  };

  explicit SizedSession(OrtCall call);

  const OrtCall& call() const { return call_; }
  const OutputShape& output() const { return output_; }
  const SessionBytes& weights() const { return inferred_.session; }
  /// Returns the memory of the library, the session and its weights.
  Index resident_bytes() const;

  /// Reserves `resident_bytes`, and measures a call if the rest of the budget allows.
  Needs reserve(Job& job) const;

 private:
  void try_within(Index room) const;
  Index call_bytes() const;
  Shape shape_by_trial() const;

  OrtCall call_;
  InferredShapes inferred_;
  OutputShape output_;
  mutable std::mutex mutex_;
  mutable std::optional<OrtWindowSession> session_;
  mutable std::optional<OrtWindowSession::Trial> trial_;
  mutable Index too_little_ = 0;  // The most room in which a trial has failed.
};

}  // namespace tilewise
