#pragma once

#include <set>

#include "backend/device.hpp"
#include "core/courier.hpp"
#include "core/job.hpp"
#include "train/parameter_list.hpp"

namespace tilewise {

/// Adds up the ranks' gradients in buckets, each as soon as the backward pass has filled it.
class GradientSum {
 public:
  static constexpr Index kBucketValues = Index{1} << 20;

  static void claim(Job& job, Device& device, const ClusterConfig& config,
                    const ParameterList& list, int ranks);

  /// Collective. No other thread may use the group while a sum is under way.
  GradientSum(Job& job, Device& device, Group& group, const ClusterConfig& config,
              const ParameterList& list, std::span<float> gradients);

  /// Nothing more will be added to this parameter's in this step.
  void complete(const std::string& parameter);
  /// The same for all. Returns when every rank has the same sums.
  void finish();
  /// By this rank so far. For float32, what each of a ring of ranks would send.
  Index bytes_sent() const { return bytes_sent_; }

 private:
  void send_buckets();
  void sum_exactly(Interval bucket);
  void sum_rounded(Interval bucket);
  /// A rank's part of a bucket, cut where parameters end.
  std::vector<Interval> runs_of(Interval bucket, int rank) const;
  Index bytes_of(std::span<const Interval> runs) const;
  std::string encode(std::span<const Interval> runs);
  void add(std::string_view encoded, std::span<const Interval> runs);
  void exchange(const std::function<std::string&(int)>& sent, std::span<std::string> received);

  Group& group_;
  ClusterConfig::Wire wire_;
  const ParameterList& list_;
  std::span<float> gradients_;
  Device::Adder adder_;
  Buffer lost_;  // What rounding took from earlier steps, which the next gives back.
  Index bytes_sent_ = 0;

  std::set<std::string> complete_;
  size_t awaited_ = 0;  // The first parameter that is not complete.
  Index unsent_ = 0;    // The first value.
  Courier courier_;
};

}  // namespace tilewise
