#include "commands/compare.hpp"

#include <fcntl.h>

#include "api/state.hpp"
#include "backend/device.hpp"
#include "base/grid.hpp"
#include "base/stopwatch.hpp"
#include "distributed/process_group.hpp"
#include "inference/inference.hpp"
#include "pipeline/transfer.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

// By the number of spatial axes, less 2: sides in the pixels that the network sees.
constexpr double kSampleSides[] = {2048, 128};
constexpr Index kWindowSides[] = {512, 64};
constexpr Index kProbeSides[] = {128, 32};
constexpr Index kValuesAtOnce = Index{1} << 19;

std::vector<Index> as_crop(const Box& box, int rank) {
  std::vector<Index> crop;
  for (const Extent& part : {box.origin(), box.extent()})
    crop.insert(crop.end(), part.rbegin(), part.rbegin() + rank);
  return crop;
}

std::vector<float> floats_of(const Image& image, const Resources& resources) {
  const ArrayInfo& info = image.state().lazy.info();
  std::vector<std::byte> stored(info.box().volume() * info.pixel_bytes());
  image.read({.data = stored.data(), .dtype = info.dtype, .shape = image.shape()}, resources);
  std::vector<float> values(info.box().volume() * info.channels);
  convert_pixels(info.view(stored.data(), info.box()),
                 View::dense(values.data(), DType::f32, info.channels, info.box()));
  return values;
}

// Returns the mean difference between neighbouring pixels.
double contrast_of(const Image& image, const Resources& resources) {
  const std::vector<float> values = floats_of(image, resources);
  double sum = 0;
  for (size_t before = 0, i = image.state().lazy.info().channels; i < values.size(); ++i, ++before)
    sum += std::isfinite(values[i] - values[before]) ? std::abs(values[i] - values[before]) : 0;
  return sum / static_cast<double>(values.size());
}

// Of a few evenly spaced boxes, takes the one with the most contrast at its centre.
Box choose_sample(const Image& image, double network_pixels, const Resources& resources) {
  constexpr Index kPlaces = 5;
  const ArrayInfo& info = image.state().lazy.info();
  const double shrinking =
      std::pow(static_cast<double>(volume(info.extent)) / network_pixels, 1.0 / info.rank);
  Extent size{};
  Extent places{};
  for (const int a : kAxes) {
    size[a] =
        std::clamp<Index>(std::llround(kSampleSides[info.rank - 2] * shrinking), 1, info.extent[a]);
    places[a] = size[a] == info.extent[a] ? 1 : a == kZ ? 1 : kPlaces;
  }
  const Grid grid(Box::of(places), {1, 1, 1});
  std::pair<double, Box> best = {-1, Box::of(size)};
  for (Index i = 0; i < grid.size() && size != info.extent; ++i) {
    Box box;
    Box probe;
    for (const int a : kAxes) {
      const Index begin = (info.extent[a] - size[a]) * (2 * grid[i][a].begin + 1) / (2 * places[a]);
      const Index side = std::min(kProbeSides[info.rank - 2], size[a]);
      box[a] = {begin, begin + size[a]};
      probe[a] = {begin + (size[a] - side) / 2, begin + (size[a] + side) / 2};
    }
    const double contrast =
        contrast_of(image.transform({.crop = as_crop(probe, info.rank)}), resources);
    if (contrast > best.first) best = {contrast, box};
  }
  return best.second;
}

// Sums the differences between two results, a part at a time.
class Difference {
 public:
  Difference(const ArrayInfo& info, std::optional<double> threshold)
      : channels_(info.channels), are_labels_(info.labels), threshold_(threshold) {}

  void add(std::span<const float> exact, std::span<const float> other) {
    for (size_t i = 0; i < exact.size(); i += channels_) {
      const auto [own, theirs] =
          std::pair(exact.subspan(i, channels_), other.subspan(i, channels_));
      if (std::isnan(own.front()) && std::isnan(theirs.front())) continue;
      ++pixels_;
      add_pixel(own, theirs);
    }
  }

  void describe(Comparison::Way& way) const {
    if (!are_labels_) way.error = largest_ > 0 ? worst_ / largest_ : worst_;
    const Index changed = are_labels_ || threshold_ || channels_ > 1 ? changed_
                          : are_probabilities_                       ? crossed_half_
                                                                     : crossed_zero_;
    way.changed_share =
        static_cast<double>(changed) / static_cast<double>(std::max<Index>(pixels_, 1));
  }

 private:
  void add_pixel(std::span<const float> own, std::span<const float> theirs) {
    for (size_t c = 0; c < own.size(); ++c) {
      const double gap = own[c] == theirs[c] ? 0 : std::abs(own[c] - theirs[c]);
      worst_ = std::max(worst_, std::isnan(gap) ? HUGE_VAL : gap);
      if (std::isfinite(own[c])) largest_ = std::max<double>(largest_, std::abs(own[c]));
      are_probabilities_ = are_probabilities_ && own[c] >= 0 && own[c] <= 1;
    }
    const auto crosses = [&](double level) {
      return !std::ranges::equal(own, theirs,
                                 [&](float a, float b) { return (a > level) == (b > level); });
    };
    const auto argmax = [](std::span<const float> values) {
      return std::ranges::max_element(values) - values.begin();
    };
    const bool differs = are_labels_  ? !std::ranges::equal(own, theirs)
                         : threshold_ ? crosses(*threshold_)
                                      : argmax(own) != argmax(theirs);
    changed_ += differs ? 1 : 0;
    crossed_half_ += crosses(0.5) ? 1 : 0;
    crossed_zero_ += crosses(0) ? 1 : 0;
  }

  size_t channels_;
  bool are_labels_;
  std::optional<double> threshold_;
  bool are_probabilities_ = true;
  double worst_ = 0;
  double largest_ = 0;
  Index pixels_ = 0;
  Index changed_ = 0;
  Index crossed_half_ = 0;
  Index crossed_zero_ = 0;
};

// Writes pixels to a file as float32, in raster order.
class RawSink final : public Sink {
 public:
  RawSink(const File& file, const ArrayInfo& info) : file_(file), info_(info) {}

  Layout layout() const override { return {.tile = default_tile(info_)}; }
  void write(const View& pixels) override {
    std::vector<float> row(pixels.width() * pixels.channels);
    for_each_row(pixels.box, [&](Index z, Index y) {
      const Box box = pixels.box.with(kZ, {z, z + 1}).with(kY, {y, y + 1});
      convert_pixels(pixels, View::dense(row.data(), DType::f32, pixels.channels, box));
      const Index first = (z * info_.extent[kY] + y) * info_.extent[kX] + box[kX].begin;
      file_.write(first * pixels.channels * Index{sizeof(float)}, std::as_bytes(std::span(row)));
    });
  }

 private:
  const File& file_;
  const ArrayInfo& info_;
};

class Trials {
 public:
  Trials(const Model& model, const fs::path& input, const Settings& settings,
         std::optional<double> threshold)
      : model_(model),
        input_(input),
        settings_(settings),
        steps_(steps_of(settings)),
        threshold_(threshold),
        folder_(settings.resources.scratch) {}

  // The first run also loads the weights, so it is not timed.
  void run_exact(Comparison& comparison) {
    const Image result = result_of(settings_.infer);
    info_ = result.state().lazy.info();
    comparison.report = store(result, "exact");
    comparison.ways.push_back(run("", settings_.infer));
    if (!comparison.ways.front().refusal.empty())
      throw SystemError("{}", comparison.ways.front().refusal);
  }

  Comparison::Way run(std::string flags, const InferOptions& options) const {
    Comparison::Way way = {std::move(flags)};
    try {
      const Stopwatch watch;
      const Image result = result_of(options);
      const ArrayInfo& info = result.state().lazy.info();
      if (info.extent != info_.extent || info.rank != info_.rank || info.channels != info_.channels)
        throw UsageError("its result has another shape");
      store(result, "other");
      way.seconds = watch.seconds();
      measure(way);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::internal) throw;
      way.refusal = error.message().text(settings_.resources.wording);
    }
    return way;
  }

 private:
  // A model of its own for each run, so that none finds the plans and weights of another.
  Image result_of(const InferOptions& options) const {
    Model::State cold = model_.state();
    cold.warm = nullptr;
    Settings own = settings_;
    own.infer = options;
    return inferred(Model(std::make_shared<Model::State>(std::move(cold))), input_, own, steps_);
  }

  Report store(const Image& result, const std::string& name) const {
    const File file(folder_ / name, O_WRONLY | O_CREAT | O_TRUNC, name);
    return result.state().run(
        settings_.resources,
        [&](Job& job, const LazyImage& point, Index) {
          return plan_transfer(job, *point.array(), std::make_shared<RawSink>(file, point.info()),
                               "comparing");
        },
        ProcessGroup::self());
  }

  void measure(Comparison::Way& way) const {
    Difference difference(info_, threshold_);
    const std::array files = {File::open(folder_ / "exact"), File::open(folder_ / "other")};
    const Index all = info_.box().volume() * info_.channels;
    const Index step = round_up(kValuesAtOnce, info_.channels);
    std::array<std::vector<float>, 2> values;
    for (Index first = 0; first < all; first += step) {
      for (const size_t i : {0, 1}) {
        values[i].resize(std::min(step, all - first));
        files[i].read(first * Index{sizeof(float)}, std::as_writable_bytes(std::span(values[i])));
      }
      difference.add(values[0], values[1]);
    }
    difference.describe(way);
  }

  const Model& model_;
  const fs::path& input_;
  const Settings& settings_;
  std::vector<Step> steps_;
  std::optional<double> threshold_;
  TemporaryFolder folder_;
  ArrayInfo info_;
};

}  // namespace

Comparison compare(const Model& model, const fs::path& input, Settings settings) {
  InferOptions& exact = settings.infer;
  InferOptions windows = exact;
  const std::optional<double> threshold = std::exchange(exact.threshold, {});
  if (Image::open(input, settings.open).axes().starts_with('t')) settings.open.time = 0;
  exact.objects = Step{"none"};
  exact.window.clear();
  exact.overlap.reset();
  exact.blend.reset();
  exact.whole = false;

  const Image image = Image::open(input, settings.open);
  Inference inference = prepare_inference(model, image, settings);
  const int rank = inference.input().rank;
  if (settings.geometry.crop.empty()) {
    const Box sample =
        choose_sample(image.transform({.level = settings.geometry.level}),
                      static_cast<double>(volume(inference.input().extent)), settings.resources);
    settings.geometry.crop = as_crop(sample, rank);
  }

  Comparison comparison = {settings.geometry.crop};
  Trials trials(model, input, settings, threshold);
  trials.run_exact(comparison);
  const auto spelt = [&](std::string_view name, std::string_view value) {
    return message("{}", option(name, value)).text(settings.resources.wording);
  };
  using enum Precision;
  for (const Precision precision : gpu_number(settings.resources.device)
                                       ? std::vector{tf32, fp16, bf16}
                                       : std::vector{fast, bf16}) {
    InferOptions options = exact;
    options.precision = precision;
    comparison.ways.push_back(trials.run(spelt("precision", name_of(precision)), options));
  }
  inference = prepare_inference(model, image, settings);
  apply_network(inference);
  const bool is_whole = inference.options.window.empty();
  InferOptions other = exact;
  std::tie(other.window, other.overlap, other.blend) =
      std::tie(windows.window, windows.overlap, windows.blend);
  if (is_whole && other.window.empty()) other.window = {kWindowSides[inference.rank() - 2]};
  other.whole = other.window.empty();
  comparison.ways.push_back(
      trials.run(spelt("window", other.whole ? "whole" : join(other.window)), other));
  return comparison;
}

}  // namespace tilewise
