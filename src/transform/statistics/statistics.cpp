#include "transform/statistics/statistics.hpp"

#include <bit>
#include <numeric>

#include "base/grid.hpp"
#include "distributed/process_group.hpp"
#include "distributed/shard.hpp"
#include "pipeline/job.hpp"
#include "pipeline/spill.hpp"
#include "pipeline/transfer.hpp"
#include "threads/object_pool.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/statistics/channel_statistics.hpp"

namespace tilewise {
namespace {

class Moments final : public ChannelStatistics {
 public:
  Moments(ProcessGroup& group, const ArrayInfo& info, int channels)
      : group_(group), info_(info), channels_(channels), totals_(channels) {}

  Layout layout() const override { return {.tile = default_tile(info_)}; }
  int passes() const override { return 1; }

  void write(const View& pixels) override {
    std::vector<Summary> parts(channels_);
    for_each_sample(info_, pixels, channels_ == 1, [&](int c, double value) {
      parts[c].count += 1;
      parts[c].mean += value;
    });
    for (Summary& part : parts) part.mean /= std::max(part.count, 1.0);
    for_each_sample(info_, pixels, channels_ == 1, [&](int c, double value) {
      parts[c].squares += (value - parts[c].mean) * (value - parts[c].mean);
    });
    const std::lock_guard lock(mutex_);
    for (int c = 0; c < channels_; ++c) totals_[c].merge(parts[c]);
  }

  void finish() override {
    for (const std::vector<Summary>& parts :
         all_gather_values(group_, std::exchange(totals_, std::vector<Summary>(channels_)))) {
      for (int c = 0; c < channels_; ++c) totals_[c].merge(parts[c]);
    }
  }

  Ranges take_ranges() override {
    Ranges found;
    found.reserve(totals_.size());
    for (const Summary& total : std::exchange(totals_, std::vector<Summary>(channels_))) {
      found.push_back({total.mean, std::sqrt(total.squares / std::max(total.count, 1.0))});
    }
    return found;
  }

 private:
  // Squares are summed about the mean, which avoids cancellation when it is far larger than the
  // deviation.
  struct Summary {
    double count = 0;
    double mean = 0;
    double squares = 0;

    void merge(const Summary& other) {
      if (other.count == 0) return;
      const double gap = other.mean - mean;
      const double share = other.count / (count + other.count);
      squares += other.squares + gap * gap * count * share;
      mean += gap * share;
      count += other.count;
    }
  };

  ProcessGroup& group_;
  const ArrayInfo& info_;
  int channels_;
  std::mutex mutex_;
  std::vector<Summary> totals_;
};

template <class T>
using Bits =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

template <class T>
constexpr Bits<T> kSignBit = kLowest<T> < 0 ? Bits<T>{1} << (8 * sizeof(T) - 1) : 0;

// An unsigned number that sorts as the sample does.
template <class T>
uint64_t key_of(T value) {
  const auto bits = std::bit_cast<Bits<T>>(value);
  const bool counts_down = !std::is_integral_v<T> && (bits & kSignBit<T>) != 0;
  return static_cast<Bits<T>>(counts_down ? ~bits : bits ^ kSignBit<T>);
}

double value_of(DType dtype, uint64_t key) {
  return with_type(dtype, [&]<class T>(T) {
    const bool counts_down = !std::is_integral_v<T> && (key & kSignBit<T>) == 0;
    return static_cast<double>(
        std::bit_cast<T>(static_cast<Bits<T>>(counts_down ? ~key : key ^ kSignBit<T>)));
  });
}

// Finds four ranks in each channel, the two around each percentile, by radix selection: each pass
// counts the next 16 bits of the keys that share the bits found so far.
class Percentiles final : public ChannelStatistics {
 public:
  Percentiles(Job& job, const ArrayInfo& info, int channels, const RangeQuery& query)
      : job_(job),
        info_(info),
        channels_(channels),
        interpolates_(query.interpolates),
        percents_{query.statistic.low, query.statistic.high},
        bins_(size_of(info.dtype) == 1 ? 1 << 8 : 1 << kDigitBits),
        searches_(channels * kRanks),
        claim_(job.budget().claim(table_bytes(passes() - 1),
                                  job.threads() * table_bytes(passes() - 1))) {}

  Layout layout() const override { return {.tile = default_tile(info_)}; }
  int passes() const override {
    return static_cast<int>(ceil_div(8 * size_of(info_.dtype), kDigitBits));
  }

  void start() override {
    tables_ = std::vector<Table>(claim_.granted / table_bytes(passes() - 1));
    counts_of(tables_.front());
  }

  // It takes the first table that is free, so a small image needs only one.
  void write(const View& pixels) override {
    auto table = std::ranges::find_if(tables_, [](Table& each) { return each.mutex.try_lock(); });
    if (table == tables_.end())
      (table = tables_.begin() + thread_number() % tables_.size())->mutex.lock();
    const std::lock_guard lock(table->mutex, std::adopt_lock);
    count(pixels, counts_of(*table).data());
  }

  void finish() override {
    const std::span<double> totals = counts_of(tables_.front());
    for (Table& table : std::span(tables_).subspan(1)) {
      if (table.counts.size() > 0)
        std::ranges::transform(totals, counts_of(table), totals.begin(), std::plus());
    }
    job_.group().all_reduce(totals);
    for (Index i = 0; i < std::ssize(searches_); ++i) {
      Search& search = searches_[i];
      const double* counts = &totals[(pass_ == 0 ? i / kRanks : i) * bins_];
      if (pass_ == 0) aim(search, i % kRanks, std::llround(std::reduce(counts, counts + bins_)));
      uint32_t digit = 0;
      for (; digit + 1 < bins_ && search.rank >= std::llround(counts[digit]); ++digit)
        search.rank -= std::llround(counts[digit]);
      search.key = search.key << kDigitBits | digit;
    }
    tables_.clear();
    ++pass_;
  }

  Ranges take_ranges() override {
    const auto percentile = [&](size_t i) {
      return std::lerp(value_of(info_.dtype, searches_[i].key),
                       value_of(info_.dtype, searches_[i + 1].key), searches_[i].fraction);
    };
    Ranges found;
    for (size_t i = 0; i < searches_.size(); i += kRanks) {
      found.push_back({percentile(i), percentile(i + 2) - percentile(i)});
    }
    std::ranges::fill(searches_, Search{});
    pass_ = 0;
    return found;
  }

 private:
  static constexpr int kDigitBits = 16;
  static constexpr Index kRanks = 4;

  struct Search {
    Index rank = 0;    // Among the samples whose keys begin with `key`.
    uint64_t key = 0;  // The digits found so far.
    double fraction = 0;
  };

  // The histograms that one thread at a time adds to.
  struct Table {
    std::mutex mutex;
    Buffer counts;
  };

  std::span<double> counts_of(Table& table) const {
    if (table.counts.size() == 0) {
      table.counts = job_.budget().allocate(table_bytes(pass_));
      std::fill_n(table.counts.data(), table.counts.size(), std::byte{});
    }
    return {table.counts.as<double>(), table.counts.size() / sizeof(double)};
  }

  void count(const View& pixels, double* counts) const {
    const int shift = (passes() - 1 - pass_) * kDigitBits;
    if (pass_ == 0) {
      return for_each_sample(info_, pixels, channels_ == 1,
                             [counts, shift, bins = bins_](int c, auto value) {
                               ++counts[c * bins + static_cast<Index>(key_of(value) >> shift)];
                             });
    }
    for_each_sample(info_, pixels, channels_ == 1,
                    [counts, shift, searches = searches_.data()](int c, auto value) {
                      const uint64_t key = key_of(value) >> shift;
                      for (Index i = c * kRanks; i < (c + 1) * kRanks; ++i) {
                        if (key >> kDigitBits == searches[i].key)
                          ++counts[i << kDigitBits | static_cast<uint16_t>(key)];
                      }
                    });
  }

  void aim(Search& search, Index which, Index samples) const {
    const Index last = std::max<Index>(samples - 1, 0);
    const double share = percents_[which / 2] / 100;
    const double position =
        interpolates_ ? share * static_cast<double>(last)
                      : std::max(std::ceil(share * static_cast<double>(samples)) - 1, 0.0);
    search.rank = std::min(static_cast<Index>(position) + which % 2, last);
    search.fraction = position - std::floor(position);
  }

  // In the first pass, a channel's searches share one histogram.
  Index table_bytes(int pass) const {
    return channels_ * (pass == 0 ? 1 : kRanks) * bins_ * Index{sizeof(double)};
  }

  Job& job_;
  const ArrayInfo& info_;
  int channels_;
  bool interpolates_;
  std::array<double, 2> percents_;
  Index bins_;
  std::vector<Search> searches_;
  const Claim& claim_;
  int pass_ = 0;
  std::vector<Table> tables_;
};

// For a rank that has no part of the image.
class IdleRankSink final : public Sink {
 public:
  explicit IdleRankSink(Sink& sink) : sink_(sink) {}

  Layout layout() const override { return sink_.layout(); }
  void start() override { sink_.start(); }
  void write(const View& /*pixels*/) override {}
  void finish() override { sink_.finish(); }

 private:
  Sink& sink_;
};

// Measures the planes one after another, with one set of histograms.
class PlaneMeasurer {
 public:
  PlaneMeasurer(Job& job, const Array& array, const Box& own,
                std::shared_ptr<ChannelStatistics> statistics)
      : job_(job),
        info_(array.info()),
        own_(own),
        statistics_(std::move(statistics)),
        reader_(open_any_order(array, job, at_least_one_pixel(own))),
        tile_(shrink_to({1, info_.extent[kY], info_.extent[kX]}, volume(default_tile(info_)))),
        buffers_([this] { return job_.budget().allocate(volume(tile_) * info_.pixel_bytes()); }) {
    job.budget().claim(job.threads() * volume(tile_) * info_.pixel_bytes());
    job.budget().reserve(info_.extent[kZ] * info_.channels * kBytesPerRange);
  }

  Ranges measure() {
    reader_->start();
    Ranges all;
    for (Index z = 0; z < info_.extent[kZ]; ++z) {
      job_.report_progress("measuring",
                           static_cast<double>(z) / static_cast<double>(info_.extent[kZ]));
      for (int pass = 0; pass < statistics_->passes(); ++pass) run_pass(z);
      std::ranges::copy(statistics_->take_ranges(), std::back_inserter(all));
    }
    return all;
  }

 private:
  static constexpr Index kBytesPerRange = 128;  // With its copies, and the map that is made of it.

  void run_pass(Index z) {
    statistics_->start();
    if (!own_.empty() && own_[kZ].contains(z)) {
      const Box plane = own_.with(kZ, {z, z + 1});
      const Grid tiles(plane, tile_, plane.origin());
      job_.parallel_for(tiles.size(), [&](Index i, int) {
        const auto buffer = buffers_.acquire();
        const View pixels = info_.view(buffer->data(), tiles[i]);
        reader_->read(pixels);
        statistics_->write(pixels);
      });
    }
    statistics_->finish();
  }

  Job& job_;
  const ArrayInfo& info_;
  Box own_;
  std::shared_ptr<ChannelStatistics> statistics_;
  std::unique_ptr<Reader> reader_;
  Extent tile_;
  ObjectPool<Buffer> buffers_;
};

Box own_part(const Job& job, const Array& array) {
  return Shard::for_rank(job.group(), array.info().extent).part_of(array.info().extent);
}

std::function<Ranges()> plan_ranges(Job& job, const Array& array, const RangeQuery& query) {
  const ArrayInfo& info = array.info();
  const int channels = query.joint ? 1 : info.channels;
  std::shared_ptr<ChannelStatistics> statistics;
  if (query.statistic.mode == Normalization::Mode::standard) {
    statistics = std::make_shared<Moments>(job.group(), info, channels);
  } else {
    statistics = std::make_shared<Percentiles>(job, info, channels, query);
  }

  if (query.by_plane && info.extent[kZ] > 1)
    return [planes = std::make_shared<PlaneMeasurer>(job, array, own_part(job, array),
                                                     statistics)] { return planes->measure(); };
  return plan_statistics(job, array, statistics);
}

}  // namespace

std::function<Ranges()> plan_statistics(Job& job, const Array& array,
                                        const std::shared_ptr<ChannelStatistics>& statistics) {
  const Box own = own_part(job, array);
  const std::shared_ptr<Sink> sink =
      own.empty() ? std::make_shared<IdleRankSink>(*statistics) : std::shared_ptr<Sink>(statistics);
  const auto passes = std::make_shared<std::deque<Transfer>>();
  for (int pass = 0; pass < statistics->passes(); ++pass)
    passes->emplace_back(job, array, at_least_one_pixel(own), *sink, "measuring");
  return [statistics, sink, passes] {
    for (Transfer& pass : *passes) pass.run();
    return statistics->take_ranges();
  };
}

LazyStatistic<Ranges> channel_ranges(const LazyImage& image, const RangeQuery& query) {
  const std::string key = text("{} {}", to_text(query.statistic),
                               join(std::array<int, 3>{query.joint ? 1 : 0, query.by_plane ? 1 : 0,
                                                       query.interpolates ? 1 : 0}));
  return image.cached(key, LazyStatistic<Ranges>([array = image.array(), query](Job& job) {
                        return plan_ranges(job, *array, query);
                      }));
}

}  // namespace tilewise
