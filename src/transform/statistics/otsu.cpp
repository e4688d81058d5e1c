#include "transform/statistics/otsu.hpp"

#include "base/error.hpp"
#include "distributed/process_group.hpp"
#include "transform/statistics/channel_statistics.hpp"

namespace tilewise {
namespace {

// Returns the last bin of the lower class, where the variance between the classes is largest. With
// fewer than two bins in use, it is the last bin.
size_t otsu_bin(std::span<const double> counts) {
  double total = 0;
  double total_sum = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    total += counts[i];
    total_sum += counts[i] * static_cast<double>(i);
  }
  std::pair<double, size_t> best = {0, counts.size() - 1};
  double lower = 0;
  double lower_sum = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    lower += counts[i];
    lower_sum += counts[i] * static_cast<double>(i);
    if (counts[i] == 0 || lower == total) continue;
    const double gap = lower_sum / lower - (total_sum - lower_sum) / (total - lower);
    const double variance = lower * (total - lower) * gap * gap;
    if (variance > best.first) best = {variance, i};
  }
  return best.second;
}

// The result's `start` is the threshold.
class Otsu final : public ChannelStatistics {
 public:
  Otsu(Job& job, const ArrayInfo& info, double least)
      : job_(job), info_(info), least_(least), has_range_(has_few_values()) {
    if (has_range_) range_ = {lowest_of(info.dtype) - 0.5, highest_of(info.dtype) + 0.5};
    job.budget().reserve((job.threads() + 1) * bins() * Index{sizeof(double)});
  }

  Layout layout() const override { return {.tile = default_tile(info_)}; }
  int passes() const override { return has_few_values() ? 1 : 2; }
  void start() override { counts_.assign(bins(), 0); }

  void write(const View& pixels) override { has_range_ ? count(pixels) : widen_range(pixels); }

  void finish() override {
    if (std::exchange(has_range_, true)) return job_.group().all_reduce(counts_);
    for (const Range& theirs : all_gather_values(job_.group(), range_)) range_.add(theirs);
  }

  Ranges take_ranges() override {
    if (!(range_.low < range_.high)) return {{std::max(range_.high, least_)}};
    const double share =
        (static_cast<double>(otsu_bin(counts_)) + 0.5) / static_cast<double>(bins());
    return {{range_.low + share * (range_.high - range_.low)}};
  }

 private:
  struct Range {
    void add(const Range& other) { *this = {std::min(low, other.low), std::max(high, other.high)}; }
    double low = HUGE_VAL;
    double high = -HUGE_VAL;
  };

  bool has_few_values() const { return !is_float(info_.dtype) && size_of(info_.dtype) <= 2; }
  Index bins() const { return Index{1} << (has_few_values() ? 8 * size_of(info_.dtype) : 8); }

  template <class Visit>
  void for_each_value(const View& pixels, Visit visit) const {
    for_each_sample(info_, pixels, false, [&](int channel, double value) {
      if (channel == 0 && value > least_) visit(value);
    });
  }

  void widen_range(const View& pixels) {
    Range own;
    for_each_value(pixels, [&](double value) { own.add({value, value}); });
    const std::lock_guard lock(mutex_);
    range_.add(own);
  }

  void count(const View& pixels) {
    if (!(range_.low < range_.high)) return;
    std::vector<Index> own(bins());
    const double scale = static_cast<double>(bins()) / (range_.high - range_.low);
    for_each_value(pixels, [&, low = range_.low, last = bins() - 1](double value) {
      ++own[std::clamp(static_cast<Index>((value - low) * scale), Index{0}, last)];
    });
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < own.size(); ++i) counts_[i] += static_cast<double>(own[i]);
  }

  Job& job_;
  const ArrayInfo& info_;
  double least_;
  bool has_range_;
  Range range_;
  std::mutex mutex_;
  std::vector<double> counts_;
};

}  // namespace

LazyStatistic<std::vector<double>> otsu_threshold(const LazyImage& image, double least) {
  if (image.info().colour_channels() > 1)
    throw UsageError("otsu takes one channel, and the image has {}", image.info().colour_channels())
        .with_hint("first take the step grey, channels or deconvolve");
  const LazyStatistic<std::vector<double>> statistic([array = image.array(), least](Job& job) {
    return [measure =
                plan_statistics(job, *array, std::make_shared<Otsu>(job, array->info(), least))] {
      return std::vector{measure().front().start};
    };
  });
  return image.cached(text("otsu {}", least), statistic);
}

}  // namespace tilewise
