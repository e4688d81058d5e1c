#pragma once

#include <set>
#include <span>

#include "backend/device.hpp"
#include "distributed/comm_thread.hpp"
#include "pipeline/job.hpp"
#include "train/config.hpp"
#include "train/models/trainable_model.hpp"

namespace tilewise {

// Gradients are compressed to 8- or 16-bit floats, with 5 bits of exponent. Each encoded segment
// begins with a float32 scale, which puts its largest value near the top of that range.

Index compressed_bytes(ClusterConfig::GradientType type, Index values);

/// Replaces each of `values` by its rounding error.
void compress_gradients(ClusterConfig::GradientType type, std::span<float> values, std::byte* to);
/// If one of the encoded values was not finite, none of the sums will be.
void add_decompressed(ClusterConfig::GradientType type, const std::byte* from,
                      std::span<float> sums);

/// All-reduces the ranks' gradients in buckets, each as soon as the backward pass has filled it.
class GradientReducer {
 public:
  static constexpr Index kBucketValues = Index{1} << 20;

  /// Claims the reducer's memory from the job's budget.
  static void claim(Job& job, Device& device, const ClusterConfig& config,
                    const ParameterList& list, int ranks);

  /// Collective. No other thread may use the group while a sum is under way.
  GradientReducer(Job& job, Device& device, ProcessGroup& group, const ClusterConfig& config,
                  const ParameterList& list, std::span<float> gradients);

  /// Declares that nothing more will be added to this parameter's gradient in this training step.
  void complete(const std::string& parameter);
  /// Marks all parameters as complete. Returns when every rank has the same sums.
  void finish();
  /// Returns the bytes that this rank has sent. For float32, it is what a ring all-reduce would
  /// send.
  Index bytes_sent() const { return bytes_sent_; }

 private:
  void send_buckets();
  void reduce_exactly(Interval bucket);
  void reduce_compressed(Interval bucket);
  /// A rank's part of a bucket, cut where parameters end.
  std::vector<Interval> segments_of(Interval bucket, int rank) const;
  Index bytes_of(std::span<const Interval> segments) const;
  std::string encode(std::span<const Interval> segments);
  void add(std::string_view encoded, std::span<const Interval> segments);
  void exchange(const std::function<std::string&(int)>& sent, std::span<std::string> received);

  ProcessGroup& group_;
  ClusterConfig::GradientType gradient_type_;
  const ParameterList& list_;
  std::span<float> gradients_;
  Device::AllReduce all_reduce_;
  Buffer residual_;  // Error feedback: the rounding errors of earlier training steps.
  Index bytes_sent_ = 0;

  std::set<std::string> complete_;
  size_t awaited_ = 0;  // The first parameter that is not complete.
  Index unsent_ = 0;    // The first value that has not been sent.
  CommThread comm_thread_;
};

}  // namespace tilewise
