#include "transform/normalize.hpp"

#include "core/fail.hpp"
#include "core/grid.hpp"
#include "core/lender.hpp"
#include "core/per_axis.hpp"
#include "core/spill.hpp"
#include "core/transfer.hpp"
#include "transform/statistics.hpp"

namespace tilewise {
namespace {

using Mode = Normalization::Mode;
using Ranges = std::vector<ChannelStatistics::Range>;  // Each becomes 0 to 1.

// The range that stands for `inner` followed by `outer`.
ChannelStatistics::Range compose(ChannelStatistics::Range inner, ChannelStatistics::Range outer) {
  return {inner.start + outer.start * inner.length, inner.length * outer.length};
}

// Lets transfers read through a reader that is already open.
class Borrowed final : public Array {
 public:
  Borrowed(const ArrayInfo& info, Reader& reader) : Array(info), reader_(reader) {}

  std::unique_ptr<Reader> open(Job& /*job*/, const Access& /*access*/) const override {
    struct Relay final : Reader {
      Reader* target = nullptr;
      void read(const View& out) override { target->read(out); }
    };
    auto relay = std::make_unique<Relay>();
    relay->target = &reader_;
    return relay;
  }

 private:
  Reader& reader_;
};

class Normalized final : public Array {
 public:
  Normalized(ArrayInfo info, ArrayPtr array, const Normalization& how, Ranges known, Ranges then)
      : Array(std::move(info)),
        source(std::move(array)),
        normalization(how),
        second(std::move(then)),
        first_(std::move(known)) {}

  std::unique_ptr<Reader> open(Job& job, const Access& access) const override;

  // Empty until some run has measured them.
  Ranges first() const {
    const std::lock_guard lock(mutex_);
    return first_;
  }
  void remember(const Ranges& measured) const {
    const std::lock_guard lock(mutex_);
    first_ = measured;
  }

  const ArrayPtr source;
  const Normalization normalization;
  const Ranges second;

 private:
  mutable std::mutex mutex_;
  mutable Ranges first_;
};

class NormalizeReader final : public Reader {
 public:
  NormalizeReader(Job& job, const Normalized& array, const Box& region)
      : array_(array),
        info_(array.source->info()),
        ranges_(array.first()),
        source_(open_any_order(*array.source, job, ranges_.empty() ? info_.box() : region)),
        borrowed_(info_, *source_),
        piece_pixels_(volume(default_tile(info_))),
        buffers_(
            [this, &job] { return job.budget().allocate(piece_pixels_ * info_.pixel_bytes()); }) {
    job.budget().claim(job.threads() * piece_pixels_ * info_.pixel_bytes());
    if (!ranges_.empty()) return;
    const Normalization& how = array.normalization;
    statistics_ = how.mode == Mode::standard ? mean_and_deviation(info_)
                                             : percentiles(job, info_, how.low, how.high);
    for (int pass = 0; pass < statistics_->passes(); ++pass) {
      passes_.emplace_back(job, borrowed_, info_.box(), *statistics_, "measuring");
    }
  }

  void start() override {
    source_->start();
    if (statistics_) {
      for (Transfer& pass : passes_) pass.run();
      ranges_ = statistics_->ranges();
      for (auto& range : ranges_) range.length = range.length > 0 ? range.length : 1;  // All alike.
      array_.remember(ranges_);
    }
    for (int c = 0; c < info_.channels; ++c) {
      const auto range = compose(ranges_[c], array_.second[c]);
      scalings_.push_back({range.start, 1 / range.length});
    }
  }

  void read(const View& out) override {
    const auto buffer = buffers_.borrow();
    const Grid pieces(out.box, shrink_to(out.box.extent(), piece_pixels_), out.box.origin());
    for (Index i = 0; i < pieces.size(); ++i) {
      const View raw = info_.view(buffer->data(), pieces[i]);
      source_->read(raw);
      with_type(raw.dtype, [&]<class T>(T) { scale<T>(raw, out.crop(raw.box)); });
    }
  }

 private:
  struct Scaling {
    double zero;
    double factor;
  };

  template <class T>
  void scale(const View& raw, const View& out) const {
    for_each_row(raw.box, [&](Index z, Index y) {
      const T* from = raw.row<T>(z, y);
      auto* to = out.row<float>(z, y);
      for (Index x = raw.width(); x > 0; --x) {
        for (const Scaling& channel : scalings_)
          *to++ = static_cast<float>((*from++ - channel.zero) * channel.factor);
      }
    });
  }

  const Normalized& array_;
  const ArrayInfo& info_;
  Ranges ranges_;
  std::unique_ptr<Reader> source_;
  Borrowed borrowed_;
  Index piece_pixels_;
  Lender<Buffer> buffers_;
  std::unique_ptr<ChannelStatistics> statistics_;
  std::deque<Transfer> passes_;
  std::vector<Scaling> scalings_;
};

std::unique_ptr<Reader> Normalized::open(Job& job, const Access& access) const {
  return std::make_unique<NormalizeReader>(job, *this, access.region);
}

// The ranges of the modes that need no statistics, and none for those that do.
Ranges fixed_ranges(const ArrayInfo& info, const Normalization& how) {
  const ChannelStatistics::Range unit = {0, info.dtype == DType::f32 ? 1 : highest_of(info.dtype)};
  switch (how.mode) {
    case Mode::none: return Ranges(info.channels);
    case Mode::unit: return Ranges(info.channels, unit);
    case Mode::imagenet:
      if (info.channels != 3) {
        fail(Fault::usage, "--normalize imagenet: this needs 3 channels, and the image has {}",
             info.channels);
      }
      return {compose(unit, {0.485, 0.229}), compose(unit, {0.456, 0.224}),
              compose(unit, {0.406, 0.225})};
    case Mode::percentile:
      if (0 <= how.low && how.low < how.high && how.high <= 100) break;
      fail(Fault::usage, "--normalize percentile:{},{}: give two rising numbers from 0 to 100",
           how.low, how.high);
    case Mode::standard: break;
  }
  return {};
}

}  // namespace

ArrayPtr normalize(ArrayPtr source, const Normalization& normalization,
                   const std::vector<double>& mean, const std::vector<double>& deviation) {
  ArrayInfo info = source->info();
  check_per_channel(mean, info.channels, "--mean");
  check_per_channel(deviation, info.channels, "--std");
  Ranges second(info.channels);
  for (size_t c = 0; c < second.size(); ++c) {
    if (!mean.empty()) second[c].start = mean[c % mean.size()];
    if (!deviation.empty()) second[c].length = deviation[c % deviation.size()];
    if (!std::isfinite(second[c].start))
      fail(Fault::usage, "--mean {}: give finite numbers", join(mean));
    if (!std::isnormal(second[c].length))
      fail(Fault::usage, "--std {}: give finite numbers other than 0", join(deviation));
  }
  Ranges first = fixed_ranges(info, normalization);
  info.dtype = DType::f32;
  info.background = {};
  info.labels = false;
  info.icc_profile = {};
  return std::make_shared<Normalized>(std::move(info), std::move(source), normalization,
                                      std::move(first), std::move(second));
}

}  // namespace tilewise
