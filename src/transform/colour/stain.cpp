// Stains absorb light, so their amounts add up in optical density, -ln(value / white). Macenko's
// method (ISBI 2009) finds the two stains as the edges of the wedge that densities lie in.
// Reinhard's (2001) matches moments in a space of logarithms whose axes are nearly independent.

#include "transform/colour/stain.hpp"

#include <numbers>

#include "array/validity.hpp"
#include "base/error.hpp"
#include "pipeline/run.hpp"
#include "pipeline/spill.hpp"
#include "transform/colour/colour.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/lazy_statistic.hpp"

namespace tilewise {
namespace {

constexpr Index kSamplePixels = Index{1} << 20;
constexpr Index kFewestTissuePixels = 100;
constexpr double kOutlyingShare = 0.01;

// The targets that Macenko's method and HistomicsTK's Reinhard are commonly run with.
const StainParams kUsualMacenko = {0.5626, 0.7201, 0.4062, 0.2159, 0.8012, 0.5581, 1.9705, 1.0308};
const StainParams kUsualReinhard = {8.63234435, -0.11501964, 0.03868433,
                                    0.57506023, 0.10403329,  0.01364062};
// Ruifrok and Johnston, 2001.
constexpr Triple kHaematoxylin = {0.65, 0.70, 0.29};
constexpr Triple kEosin = {0.07, 0.99, 0.11};
constexpr Triple kDab = {0.27, 0.57, 0.78};
// The map from RGB to the LMS colour space.
constexpr Affine kCones = {
    {{{0.3811, 0.5783, 0.0402, 0}, {0.1967, 0.7244, 0.0782, 0}, {0.0241, 0.1288, 0.8444, 0}}}};

// Returns the map from the logarithms of LMS to l, alpha and beta, for a white of 255.
Affine opponents() {
  Affine map;
  const Triple axes[3] = {{1, 1, 1}, {1, 1, -2}, {1, -1, 0}};
  for (int i = 0; i < 3; ++i) std::ranges::copy(normalized(axes[i]), map.rows[i].begin());
  return map.compose(Affine::shifting({std::log(255), std::log(255), std::log(255)}));
}

Triple triple_at(const StainParams& staining, int first) {
  return {staining[first], staining[first + 1], staining[first + 2]};
}

// Returns the map from the concentrations of two stains and a residual to optical density.
Affine mixing(const Triple& first, const Triple& second) {
  return Affine::of_columns(first, second, normalized(cross(first, second)));
}

// The logarithms of a sample's tissue pixels, after a map of their shares of white.
class TissueLogs {
 public:
  TissueLogs(const View& pixels, const Validity& validity, const Affine& before, Job& job)
      : logs_(job.budget().allocate(pixels.box.volume() * kBytesPerPixel)) {
    with_kernel_type(pixels.dtype, [&]<class T>(T) {
      const ValidValues<T> valid(validity, pixels.channels);
      for_each_row(pixels.box, [&](Index z, Index y) {
        for (Index x = pixels.box[kX].begin; x < pixels.box[kX].end; ++x) {
          const T* pixel = pixels.at<T>(z, y, x);
          if (!valid.all_valid(pixel)) continue;
          const double white = white_of(pixels.dtype);
          add({pixel[0] / white, pixel[1] / white, pixel[2] / white}, before,
              log_floor_of(pixels.dtype));
        }
      });
    });
  }

  static constexpr Index kBytesPerPixel = 4 * sizeof(float);  // Three, and one to sort.

  Index size() const { return count_; }

  Triple mean(const auto& function) const {
    Triple sum{};
    for (Index i = 0; i < count_; ++i) {
      const Triple value = function(at(i));
      for (int c = 0; c < 3; ++c) sum[c] += value[c] / static_cast<double>(count_);
    }
    return sum;
  }

  // Interpolated as NumPy does.
  double quantile(double share, const auto& function) const {
    const std::span<float> values(logs_.as<float>() + 3 * count_, count_);
    for (Index i = 0; i < count_; ++i) values[i] = static_cast<float>(function(at(i)));
    const double rank = share * static_cast<double>(count_ - 1);
    const auto below = values.begin() + static_cast<Index>(rank);
    std::ranges::nth_element(values, below);
    return std::lerp(*below, *std::min_element(below + 1, values.end()), rank - std::floor(rank));
  }

 private:
  Triple at(Index i) const {
    const float* log = logs_.as<float>() + 3 * i;
    return {log[0], log[1], log[2]};
  }

  void add(const Triple& shares, const Affine& before, double darkest) {
    const auto [low, high] = std::ranges::minmax(shares);
    if (!std::isfinite(dot(shares, shares)) || low > colour::kTissueBelow ||
        high < colour::kUnscannedBelow)
      return;
    float* log = logs_.as<float>() + 3 * count_++;
    for (const double share : before(shares))
      *log++ = static_cast<float>(std::log(std::max(share, darkest)));
  }

  Buffer logs_;
  Index count_ = 0;
};

// The direction of most variance that is at right angles to `other`, by power iteration.
Triple principal_axis(const Affine& covariance, const Triple& other) {
  constexpr int kIterations = 2000;
  Triple axis = {0.8, 0.5, 0.3};
  for (int i = 0; i < kIterations; ++i) {
    axis = covariance(axis);
    const double along = dot(axis, other);
    for (int c = 0; c < 3; ++c) axis[c] -= along * other[c];
    axis = normalized(axis);
  }
  return axis;
}

StainParams fit_macenko(const TissueLogs& logs) {
  const Triple mean = logs.mean(std::identity{});
  Affine covariance;
  for (int c = 0; c < 3; ++c) {
    const Triple row = logs.mean([&](Triple log) {
      const double weight = log[c] - mean[c];
      for (int k = 0; k < 3; ++k) log[k] = (log[k] - mean[k]) * weight;
      return log;
    });
    std::ranges::copy(row, covariance.rows[c].begin());
  }
  const Triple widest = principal_axis(covariance, {});
  const Triple normal = cross(widest, principal_axis(covariance, widest));
  if (!std::isfinite(dot(normal, normal))) return {};

  // Angles within the plane count from the mean, so that the wedge does not span the jump at pi.
  const Triple across = normalized(cross(normal, mean));
  const Triple ahead = cross(across, normal);
  const auto stain_at = [&](double share) {
    const double angle = logs.quantile(
        share, [&](const Triple& log) { return std::atan2(dot(log, across), dot(log, ahead)); });
    return Affine::of_columns(ahead, across, {})({-std::cos(angle), -std::sin(angle), 0});
  };
  Triple haematoxylin = stain_at(kOutlyingShare);
  Triple eosin = stain_at(1 - kOutlyingShare);
  if (haematoxylin[0] < eosin[0]) std::swap(haematoxylin, eosin);  // Haematoxylin absorbs more red.
  constexpr double kNarrowestWedge = 0.02;                         // In radians.
  if (!(dot(haematoxylin, eosin) < std::cos(kNarrowestWedge))) return {};

  StainParams staining(haematoxylin.begin(), haematoxylin.end());
  staining.insert(staining.end(), eosin.begin(), eosin.end());
  const Affine unmixing = mixing(haematoxylin, eosin).inverse().value();
  for (const int stain : {0, 1}) {
    staining.push_back(logs.quantile(1 - kOutlyingShare,
                                     [&](const Triple& log) { return -unmixing(log)[stain]; }));
  }
  return staining;
}

StainParams fit_reinhard(const TissueLogs& logs) {
  const Affine map = opponents();
  const Triple mean = logs.mean(map);
  const Triple variance = logs.mean([&](const Triple& log) {
    Triple square = map(log);
    for (int c = 0; c < 3; ++c) square[c] = (square[c] - mean[c]) * (square[c] - mean[c]);
    return square;
  });
  return {mean[0],
          mean[1],
          mean[2],
          std::sqrt(variance[0]),
          std::sqrt(variance[1]),
          std::sqrt(variance[2])};
}

bool is_usable(const StainParams& staining, StainMethod method) {
  constexpr double kLeastSpread = 1e-6;
  const bool macenko = method == StainMethod::macenko;
  if (staining.size() != (macenko ? kUsualMacenko : kUsualReinhard).size()) return false;
  const auto spreads = std::span(staining).last(macenko ? 2 : 3);
  return std::ranges::all_of(spreads, [](double spread) { return spread > kLeastSpread; }) &&
         (!macenko || mixing(triple_at(staining, 0), triple_at(staining, 3)).inverse());
}

colour::Restain restaining(const StainParams& from, const StainParams& to, StainMethod method) {
  if (method == StainMethod::macenko) {
    const auto stains = [](const StainParams& s) {
      return mixing(triple_at(s, 0), triple_at(s, 3));
    };
    const Affine amounts = Affine::scaling({to[6] / from[6], to[7] / from[7], 0});
    return {.between = stains(to).compose(amounts).compose(stains(from).inverse().value()),
            .keeps_background = true};
  }
  const auto spread = [](const StainParams& s) {
    return Affine::scaling(triple_at(s, 3), triple_at(s, 0));
  };
  const Affine matching = spread(to).compose(spread(from).inverse().value());
  return {kCones, opponents().inverse()->compose(matching).compose(opponents()),
          kCones.inverse().value(), true};
}

LazyStatistic<StainParams> stain_statistic(const LazyImage& image, StainMethod method) {
  require_rgb(image.info());
  require_white(image.info());
  const bool macenko = method == StainMethod::macenko;
  LazyStatistic<StainParams> statistic(
      [=, sample = of_kernel_type(image.sample(kSamplePixels))](Job& job) {
        const Box all = sample->info().box();
        const std::shared_ptr<Reader> reader = open_in_memory(*sample, job, "fitting stains");
        job.budget().claim(all.volume() * TissueLogs::kBytesPerPixel);
        return [=, &job] {
          reader->start();
          const TissueLogs logs(*reader->peek(all), Validity(sample->info()),
                                macenko ? Affine{} : kCones, job);
          if (logs.size() < kFewestTissuePixels) return StainParams{};
          const StainParams staining = macenko ? fit_macenko(logs) : fit_reinhard(logs);
          return is_usable(staining, method) ? staining : StainParams{};
        };
      });
  return image.cached(macenko ? "macenko" : "reinhard", std::move(statistic));
}

}  // namespace

StainParams fit_staining(const LazyImage& image, StainMethod method, const Resources& resources) {
  const LazyStatistic<StainParams> statistic = stain_statistic(image, method);
  run_job(resources, measuring_job(statistic));
  if (statistic.cached()->empty())
    throw UsageError("target: the image shows too little stained tissue to fit")
        .with_hint("choose another");
  return *statistic.cached();
}

ArrayPtr normalize_stain(const ArrayPtr& given, const LazyImage& reference, StainMethod method,
                         StainParams target) {
  const ArrayPtr source = of_kernel_type(given);
  require_rgb(source->info());
  const StainParams& usual = method == StainMethod::macenko ? kUsualMacenko : kUsualReinhard;
  if (target.empty()) target = usual;
  if (!is_usable(target, method)) {
    throw UsageError(text("target {}", join(target)), "give the {} numbers of a fit by this method",
                     usual.size());
  }
  const OpEstimator estimator = [=, statistic = stain_statistic(reference, method)](Job& job) {
    return [=, &job, measure = statistic.open(job)]() -> Recolour::Op {
      const StainParams found = *measure();
      if (!found.empty()) return restaining(found, target, method);
      job.warn(
          "the image shows too little stained tissue to fit, so its stains are not normalised");
      return colour::Mix{};
    };
  };
  return recoloured(source, estimator, 3, source->info());
}

ArrayPtr separate_stains(const ArrayPtr& source, std::string_view stain,
                         const std::vector<double>& vectors) {
  require_rgb(source->info());
  require_white(source->info());
  const bool is_dab = stain == "dab";
  if (!vectors.empty() && vectors.size() != 2 * kAxes.size())
    throw UsageError(text("vectors {}", join(vectors)), "give red, green and blue for two stains");
  const std::optional<Affine> unmixing =
      mixing(normalized(vectors.empty() ? kHaematoxylin : triple_at(vectors, 0)),
             normalized(!vectors.empty() ? triple_at(vectors, 3)
                        : is_dab         ? kDab
                                         : kEosin))
          .inverse();
  if (!unmixing) throw UsageError(text("vectors {}", join(vectors)), "give two different stains");
  const double to_density = -1 / std::numbers::ln10;
  const colour::Restain op = {
      .between = unmixing->compose(Affine::scaling({to_density, to_density, to_density})),
      .unmixing_floor = log_floor_of(source->info().dtype)};
  const ArrayPtr shares = select_channels(
      normalize(source, LazyImage(source), {Normalization::Mode::unit}, {}, {}), {0, 1, 2}, true);
  ArrayInfo info = shares->info();
  info.bands.clear();
  info.name_channels({"haematoxylin",
                      is_dab                                ? "dab"
                      : vectors.empty() || stain == "eosin" ? "eosin"
                                                            : "second stain",
                      "residual"});
  const ArrayPtr densities = recoloured(shares, op, 3, std::move(info));
  return stain == "all" ? densities
                        : select_channels(densities, {stain.starts_with('h') ? 0 : 1}, false);
}

ArrayPtr jitter_stain(const ArrayPtr& given, const Triple& gain, const Triple& bias) {
  require_rgb(given->info());
  require_white(given->info());
  const ArrayPtr source = of_kernel_type(given);
  const Affine stains = mixing(normalized(kHaematoxylin), normalized(kEosin));
  // A logarithm is the negative of a density.
  const Affine amounts = Affine::scaling(gain, {-bias[0], -bias[1], -bias[2]});
  const colour::Restain op{.between = stains.compose(amounts).compose(stains.inverse().value())};
  return recoloured(source, op, 3, source->info());
}

}  // namespace tilewise
