#include "transform/normalize.hpp"

#include "core/gathering.hpp"
#include "core/parse.hpp"
#include "core/per_axis.hpp"
#include "core/shard.hpp"
#include "core/survey.hpp"
#include "core/transfer.hpp"
#include "core/validity.hpp"
#include "transform/recoloured.hpp"
#include "transform/statistics.hpp"

namespace tilewise {
namespace {

using Mode = Normalization::Mode;
using Ranges = std::vector<ChannelStatistics::Range>;  // Each becomes 0 to 1.

constexpr std::string_view kModes[] = {"none", "unit", "imagenet", "standard", "percentile:LO,HI"};
constexpr std::string_view kPercentile = "percentile:";

// The range that stands for `inner` followed by `outer`.
ChannelStatistics::Range compose(ChannelStatistics::Range inner, ChannelStatistics::Range outer) {
  return {inner.start + outer.start * inner.length, inner.length * outer.length};
}

colour::Rescale rescaling(const Ranges& first, const Ranges& second) {
  colour::Rescale rescale;
  for (size_t c = 0; c < second.size(); ++c) {
    const auto range = compose(first[c], second[c]);
    rescale.zero.push_back(range.start);
    rescale.factor.push_back(1 / range.length);
  }
  return rescale;
}

// For a rank that has no part of the image.
class Onlooker final : public Sink {
 public:
  explicit Onlooker(Sink& sink) : sink_(sink) {}

  Layout layout() const override { return sink_.layout(); }
  void start() override { sink_.start(); }
  void write(const View& /*pixels*/) override {}
  void finish() override { sink_.finish(); }

 private:
  Sink& sink_;
};

Survey<Ranges> survey_ranges(const ArrayPtr& array, const Normalization& how) {
  return Survey<Ranges>([array, how](Job& job) {
    const ArrayInfo& info = array->info();
    const std::shared_ptr<ChannelStatistics> statistics =
        how.mode == Mode::standard ? mean_and_deviation(job, info)
                                   : percentiles(job, info, how.low, how.high);
    const Box own = Shard::in(job.group(), info.extent).part_of(info.extent);
    const std::shared_ptr<Sink> sink =
        own.empty() ? std::make_shared<Onlooker>(*statistics) : std::shared_ptr<Sink>(statistics);
    const auto passes = std::make_shared<std::deque<Transfer>>();
    for (int pass = 0; pass < statistics->passes(); ++pass)
      passes->emplace_back(job, *array, something_of(own), *sink, "measuring");
    return [statistics, sink, passes] {
      for (Transfer& pass : *passes) pass.run();
      Ranges ranges = statistics->ranges();
      for (auto& range : ranges) range.length = range.length > 0 ? range.length : 1;  // All alike.
      return ranges;
    };
  });
}

// The ranges of the modes that need no statistics, and none for those that do.
Ranges fixed_ranges(const ArrayInfo& info, const Normalization& how) {
  const ChannelStatistics::Range unit = {0, white_of(info.dtype)};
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

Normalization parse_normalization(std::string_view given) {
  if (!given.starts_with(kPercentile)) return {parse_choice<Mode>(given, kModes)};
  const auto bounds = parse_numbers<double>(given.substr(kPercentile.size()));
  if (bounds.size() != 2) fail(Fault::usage, "give two percentiles, such as percentile:1,99.8");
  return {Mode::percentile, bounds[0], bounds[1]};
}

std::string to_text(const Normalization& normalization) {
  if (normalization.mode != Mode::percentile)
    return std::string(kModes[static_cast<int>(normalization.mode)]);
  return text("{}{},{}", kPercentile, normalization.low, normalization.high);
}

ArrayPtr normalize(const ArrayPtr& source, const Picture& reference,
                   const Normalization& normalization, const std::vector<double>& mean,
                   const std::vector<double>& deviation) {
  ArrayInfo info = source->info();
  info.channels = info.visible_channels();
  if (info.alpha == Alpha::mask) info.channel_axis = info.channels > 1;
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
  const Ranges first = fixed_ranges(info, normalization);
  info.dtype = DType::f32;
  inherit_validity(source->info(), info);
  if (!info.bands.empty()) info.bands.resize(info.channels);
  for (Band& band : info.bands) band = {band.name, band.colour};
  info.labels = false;
  info.icc_profile = {};
  const int channels = info.channels;
  if (!first.empty()) return recoloured(source, rescaling(first, second), channels, info);

  const auto survey =
      reference.keep(to_text(normalization), survey_ranges(reference.array(), normalization));
  const Fitting fitting = [survey, second](Job& job) {
    return [second, measure = survey.open(job)] { return rescaling(*measure(), second); };
  };
  return recoloured(source, fitting, channels, info);
}

}  // namespace tilewise
