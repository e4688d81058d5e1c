// A marker-controlled watershed by priority flooding, downwards from the peaks, as scikit-image's.
// Without a seed or boundary channel every local maximum is a marker, and a basin joins its
// neighbour if its peak rises less than `depth` above the saddle between them (the h-maxima rule).

#include "base/parse.hpp"
#include "objects/distance_transform.hpp"
#include "objects/methods/regions.hpp"

namespace tilewise::objects {
namespace {

using Level = std::uint16_t;

constexpr Level kMarkerLevel = 65535;
constexpr float kHighestLevel = kMarkerLevel - 1;
constexpr float kLevelsInPixel = 16;
constexpr float kLevelsInProbability = 4096;
constexpr double kUsualDepthInPixels = 1;
constexpr double kUsualDepthInProbability = 0.1;
constexpr float kMarkerThreshold = 0.5;
constexpr Index kFirstImageHalo = 64;
constexpr Index kFirstVolumeHalo = 32;
constexpr Index kMargin = 2;

struct WatershedSettings {
  Reach reach;
  Triple spacing;
  bool by_distance = true;
  int depth = 1;  // In levels.
  // Indices among a pixel's stored values, or 0.
  int boundary = 0;
  int seeds = 0;

  bool has_markers() const { return boundary > 0 || seeds > 0; }
};

// The arrays have a border of background round the window, so neighbours need no bounds checks.
class Watershed {
 public:
  static Index bytes_for(const Box& bordered) {
    constexpr Index kBytesPerPixel = 4 * sizeof(std::int32_t) + sizeof(Level);
    return bordered.volume() * kBytesPerPixel + kQueues.volume() * Index{sizeof(Queue)};
  }

  Watershed(const WatershedSettings& settings, const Foreground& foreground, const Box& window,
            Arena& arena)
      : classes(arena.take_filled<std::int32_t>(foreground.tiling().grown(window, 1), 0)),
        basins(arena.take_filled<std::int32_t>(classes.box, 0)),
        next(arena.take<std::int32_t>(classes.box)),
        scores(foreground.has_probabilities() ? arena.take<float>(classes.box) : Dense<float>()),
        levels(arena.take_filled<Level>(classes.box, 0)),
        settings_(settings),
        window_(window),
        queues_(arena.take_filled(kQueues, Queue())) {
    for (int a = foreground.tiling().first_axis(); a <= kX; ++a)
      neighbours_.insert(neighbours_.end(), {-classes.stride(a), classes.stride(a)});
    foreground.for_each_segment(window, [&](const Foreground::Segment& segment) {
      load(segment, foreground.rule().stored());
    });
    if (settings.by_distance) measure_distances();
    add_markers();
    flood();
  }

  const Dense<std::int32_t> classes;
  const Dense<std::int32_t> basins;  // The index of each pixel's peak, or 0.
  const Dense<std::int32_t> next;    // The pixel after this one in its queue.
  const Dense<float> scores;
  const Dense<Level> levels;

 private:
  struct Queue {
    std::int32_t first = 0;
    std::int32_t last = 0;
  };
  static constexpr Box kQueues = Box::of({1, 1, kMarkerLevel + 1});

  static Level level_of(float height) {
    return static_cast<Level>(height > 0 ? std::min(height + 0.5F, kHighestLevel) : 0);
  }

  void load(const Foreground::Segment& segment, Index stored) {
    const Index first = classes.index_of(segment.first);
    std::fill_n(&classes[first], segment.length, as_class(segment.label));
    const float* values = segment.values;
    for (Index i = first; i < first + segment.length && stored > 0; ++i, values += stored) {
      if (scores.data != nullptr) scores[i] = values[0];
      const float height = settings_.boundary > 0 ? 1 - values[settings_.boundary] : values[0];
      const bool is_marker = settings_.seeds > 0
                                 ? values[settings_.seeds] > kMarkerThreshold
                                 : settings_.boundary > 0 && height > kMarkerThreshold;
      levels[i] = is_marker ? kMarkerLevel : level_of(height * kLevelsInProbability);
    }
  }

  // What lies outside the window is no background, as for SciPy what lies outside the image.
  void measure_distances() {
    const Dense<float> squares = {reinterpret_cast<float*>(next.data), classes.box};
    std::ranges::fill(squares.all(), INFINITY);
    for_each_row(window_, [&](Index z, Index y) {
      const Index first = squares.index_of({z, y, window_[kX].begin});
      for (Index i = first; i < first + window_[kX].size(); ++i)
        squares[i] = classes[i] == 0 ? 0 : INFINITY;
    });
    distance_transform(squares, settings_.spacing);
    for (Index i = 0; i < classes.box.volume(); ++i) {
      if (classes[i] != 0 && levels[i] != kMarkerLevel)
        levels[i] = level_of(std::sqrt(squares[i]) * kLevelsInPixel);
    }
  }

  void push(Index pixel, Level level) {
    Queue& queue = queues_[level];
    (queue.first == 0 ? queue.first : next[queue.last]) = static_cast<std::int32_t>(pixel);
    queue.last = static_cast<std::int32_t>(pixel);
    next[pixel] = 0;
  }

  void add_markers() {
    for (Index i = 0; i < classes.box.volume(); ++i) {
      if (classes[i] == 0) continue;
      const auto is_higher = [&](Index step) {
        return classes[i + step] == classes[i] && levels[i + step] > levels[i];
      };
      if (settings_.has_markers() ? levels[i] != kMarkerLevel
                                  : std::ranges::any_of(neighbours_, is_higher))
        continue;
      basins[i] = static_cast<std::int32_t>(i);
      push(i, levels[i]);
    }
  }

  // `basins` is a union-find forest, whose roots are the peaks.
  std::int32_t peak_of(Index pixel) const {
    auto i = static_cast<std::int32_t>(pixel);
    while (basins[i] != i) i = basins[i] = basins[basins[i]];
    return i;
  }

  void meet(Index pixel, Index other) const {
    std::int32_t lower = peak_of(pixel);
    std::int32_t higher = peak_of(other);
    if (std::pair(levels[lower], -lower) > std::pair(levels[higher], -higher))
      std::swap(lower, higher);
    if (levels[lower] - levels[pixel] < settings_.depth) basins[lower] = higher;
  }

  // A network is unsure of the class on a boundary, so there the marker decides.
  bool takes_any_class(Index pixel) const {
    return classes[pixel] != 0 && settings_.has_markers() && levels[pixel] != kMarkerLevel;
  }

  void flood() {
    for (int level = kMarkerLevel; level >= 0; --level) {
      for (Index i = queues_[level].first; i != 0; i = next[i]) {
        for (const Index step : neighbours_) {
          const Index k = i + step;
          if (classes[k] != classes[i] && !takes_any_class(k)) continue;
          if (basins[k] == 0) {
            basins[k] = basins[i];
            push(k, std::min(levels[k], static_cast<Level>(level)));
          } else if (basins[k] != basins[i] && levels[k] >= levels[i]) {
            meet(i, k);
          }
        }
      }
    }
    for (Index i = 0; i < classes.box.volume(); ++i) {
      if (basins[i] != 0) basins[i] = peak_of(i);
    }
  }

  const WatershedSettings& settings_;
  Box window_;
  Dense<Queue> queues_;  // One for each level, first in and first out.
  std::vector<Index> neighbours_;
};

// A pixel that no marker reaches may belong to one beyond the window.
bool has_strays(const Watershed& flooded, const Block& block, const Tiling& tiling) {
  if (block.is_widest || block.window == tiling.image()) return false;
  const auto is_stray = [&](Index i) { return flooded.classes[i] != 0 && flooded.basins[i] == 0; };
  bool found = false;
  for_each_row(block.core, [&](Index z, Index y) {
    const Index first = flooded.basins.index_of({z, y, block.core[kX].begin});
    for (Index i = first; i < first + block.core[kX].size(); ++i) found = found || is_stray(i);
  });
  return found;
}

std::optional<BlockObjects> decode_watershed(const WatershedSettings& settings,
                                             const Foreground& foreground, const ObjectMap& map,
                                             const Block& block, Arena arena) {
  const Watershed flooded(settings, foreground, block.window, arena);
  if (settings.has_markers() && has_strays(flooded, block, map.tiling())) return std::nullopt;
  const Regions regions(block, flooded.basins, flooded.scores, flooded.next, arena);
  // A distance is exact if the window holds the background that it is measured to.
  const auto margin_of = [&](const Regions::Region& region) {
    const Box box = regions.box_of(region);
    const Index radius = settings.has_markers()
                             ? std::ranges::max(box.extent()) / 2
                             : flooded.levels[region.seed] / static_cast<Index>(kLevelsInPixel);
    Extent margin{};
    for (const int a : kAxes)
      margin[a] =
          kMargin + (settings.by_distance
                         ? static_cast<Index>(static_cast<double>(radius) / settings.spacing[a])
                         : 0);
    return margin;
  };
  if (!regions.fit(map, settings.reach, margin_of)) return std::nullopt;
  return regions.objects(map.tiling().image(),
                         [classes = flooded.classes](Index seed) { return classes[seed]; });
}

// Returns the channel that an argument gives, or else the one whose name is one of the words.
std::optional<int> channel_for(const MethodArguments& given, std::string_view argument,
                               std::initializer_list<std::string_view> words) {
  const int channels = given.fields.colour_channels();
  if (given.has(argument) || given.has("channel") || channels == 1) return given.channel(argument);
  const auto is_word = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  for (int c = 0; c < channels; ++c) {
    if (is_word(lower_case(given.fields.band(c).name))) return c;
  }
  for (int c = 0; c < channels && !given.has("boundary") && !given.has("seeds"); ++c) {
    std::string name = lower_case(given.fields.band(c).name);
    std::ranges::replace_if(name, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
    if (std::ranges::none_of(split(name, ' '), is_word)) continue;
    throw UsageError("the channel '{}' could be a class, or the {}", given.fields.band(c).name,
                     argument)
        .with_hint("add {} for classes, or else {}={}", option("argmax"), argument, c);
  }
  return std::nullopt;
}

ForegroundRule watershed_rule(const MethodArguments& given, WatershedSettings& settings) {
  const auto boundary = channel_for(
      given, "boundary",
      {"boundary", "boundaries", "border", "borders", "contour", "contours", "edge", "edges"});
  const auto seeds =
      channel_for(given, "seeds",
                  {"seed", "seeds", "marker", "markers", "centre", "centres", "center", "centers"});
  const auto background = boundary || seeds ? channel_for(given, "background", {"background"})
                                            : given.channel("background");
  std::optional<int> channel = background ? background : given.channel("channel");
  const int channels = given.fields.colour_channels();
  const int others = (boundary ? 1 : 0) + (seeds ? 1 : 0);
  std::vector<int> rest;
  for (int c = 0; c < channels; ++c) {
    if (c != boundary && c != seeds && c != background) rest.push_back(c);
  }
  if (!channel && others > 0 && rest.size() == 1) channel = rest.front();
  const bool may_be_classes = others == 0 && (channels <= 2 || !given.fields.bands.empty());
  if (!channel && !may_be_classes && is_float(given.fields.dtype)) {
    throw UsageError("the {} channels could be classes, or hold a boundary or seeds", channels)
        .with_hint(
            "add {} for classes, or name them with channel=N or background=N, and boundary=N or "
            "seeds=N",
            option("argmax"));
  }
  ForegroundRule rule = given.mask_rule(channel);
  if (background || others > 0)
    rule.kind = background ? ForegroundRule::Kind::complement : ForegroundRule::Kind::above;
  if (background) {
    rule.skips_zeros = given.network != nullptr || !rest.empty();
    if (others > 0 && rest.size() > 1) rule.class_channels = rest;
  }
  for (const auto& [extra, index] :
       {std::pair(boundary, &settings.boundary), {seeds, &settings.seeds}}) {
    if (!extra) continue;
    rule.extras.push_back(*extra);
    *index = static_cast<int>(rule.extras.size());
  }
  return rule;
}

}  // namespace

void configure_watershed(const MethodArguments& given, ObjectSpec& spec) {
  WatershedSettings settings = {Reach(given), relative_spacing(given.fields)};
  spec.foreground = watershed_rule(given, settings);
  settings.by_distance = given.string("on", settings.boundary > 0 ? "" : "distance") == "distance";
  if (!settings.by_distance && settings.boundary == 0) {
    if (!is_float(given.fields.dtype) || given.fields.labels)
      throw UsageError("on probability: the image is a mask").with_hint("leave it out");
    spec.foreground.needs_probabilities = true;
  }
  const double depth = settings.by_distance
                           ? given.number("depth", kUsualDepthInPixels) * kLevelsInPixel
                           : given.number("depth", kUsualDepthInProbability) * kLevelsInProbability;
  if (!settings.has_markers()) settings.depth = std::max(saturate<int>(depth), 1);
  if (given.flag("fill_holes")) {
    std::vector<float>& values =
        spec.hole_values.emplace(spec.foreground.stored(), kMarkerThreshold);
    if (!values.empty()) values.front() = spec.foreground.threshold;
  }
  const Tiling tiling(spec.info.extent, spec.info.rank);
  use_blocks({settings.reach.halo(kMargin),
              [tiling](const Box& window) {
                return Watershed::bytes_for(tiling.grown(window, 1)) + Regions::bytes_for(window);
              },
              [halo = tiling.rank() == 2 ? kFirstImageHalo : kFirstVolumeHalo](const Foreground&) {
                return std::array<Index, 2>{halo, 0};
              },
              std::bind_front(decode_watershed, settings)},
             spec);
}

}  // namespace tilewise::objects
