// Cellpose's dynamics (Stringer et al., 2021). Each foreground pixel follows the flows by Euler
// steps, peaks in the histogram of the end points are the seeds, and a pixel takes the label of the
// seed at its end point.

#include <numeric>

#include "base/error.hpp"
#include "objects/methods/flow_check.hpp"
#include "objects/methods/regions.hpp"

namespace tilewise::objects {
namespace {

// Cellpose's own constants.
constexpr float kFlowScale = 5;
constexpr double kUsualSteps = 200;
constexpr double kUsualFlowError = 0.4;
constexpr Index kUsualLeastPixels = 15;
constexpr double kLargestShare = 0.4;
constexpr Index kPeakRadius = 2;
constexpr int kSeedAbove = 10;
constexpr Index kGrowthSteps = 5;
constexpr int kGrowthAbove = 2;

// A pixel stops once its step is shorter than this, in pixels.
constexpr float kAtRest = 1e-4F;
constexpr Index kFirstCellHalo = 48;
constexpr Index kCellMargin = kGrowthSteps + kPeakRadius;

struct CellposeSettings {
  Reach reach;
  Index steps;
  double most_flow_error;  // 0: no check.
  bool fills_holes;
};

// The arrays have a border of zeros round the window, as far as any neighbourhood reaches.
template <int kRank>
class Dynamics {
 public:
  Dynamics(const CellposeSettings& settings, const Foreground& foreground, const Block& block,
           Arena& arena)
      : settings_(settings),
        tiling_(foreground.tiling()),
        block_(block),
        labels_(arena.take_filled<std::int32_t>(tiling_.grown(block.window, kGrowthSteps), 0)),
        counts_(arena.take_filled<std::int32_t>(labels_.box, 0)),
        seeds_(arena.take_filled<std::int32_t>(labels_.box, 0)),
        scores_(arena.take<float>(labels_.box)),
        flows_(arena.take<float>(labels_.box, kRank).data),
        arena_(arena) {
    std::fill_n(flows_, labels_.box.volume() * kRank, 0);
    foreground.for_each_segment(block.window,
                                [&](const Foreground::Segment& segment) { load(segment); });
    foreground.for_each_segment(block.window,
                                [&](const Foreground::Segment& segment) { follow(segment); });
  }

  std::optional<BlockObjects> objects(const ObjectMap& map) {
    if (has_escaped_ && !block_.is_widest) return std::nullopt;
    for (Index i = 0; i < labels_.box.volume(); ++i) {
      if (counts_[i] > kSeedAbove && is_peak(i)) grow_seed(static_cast<std::int32_t>(i));
    }
    for (std::int32_t& end : labels_.all()) end = seeds_[end];
    const Regions regions(block_, labels_, scores_, seeds_, arena_);
    const auto margin = [](const Regions::Region&) {
      return Extent{kCellMargin, kCellMargin, kCellMargin};
    };
    if (!regions.fit(map, settings_.reach, margin)) return std::nullopt;
    double* const scratch = arena_.take<double>(labels_.box).data;

    for (const Regions::Region& region : regions.all()) {
      const bool is_kept = map.rules().pixels.contains(region.pixels) &&
                           (kRank == 3 || settings_.most_flow_error == 0 ||
                            flow_error(labels_, region.seed, regions.box_of(region), flows_,
                                       scratch) <= settings_.most_flow_error);
      if (!is_kept) regions.erase(region);
    }
    for (const Regions::Region& region : regions.all()) {
      if (settings_.fills_holes) fill_holes(region.seed, regions.box_of(region));
    }
    return regions.objects(tiling_.image(), [](Index) { return 1; });
  }

 private:
  static constexpr int kFirstAxis = kX + 1 - kRank;
  using Vector = std::array<float, kRank>;

  // A pixel on its way. Positions count from where it began, so no window changes their rounding.
  struct Particle {
    Vector place;
    Vector shift;
    Vector low;
    Vector high;
    std::int32_t start;
  };

  void load(const Foreground::Segment& segment) {
    const float* values = segment.values;
    const Index first = labels_.index_of(segment.first);
    for (Index i = first; i < first + segment.length; ++i, values += 1 + kRank) {
      scores_[i] = 1 / (1 + std::exp(-values[0]));
      for (int a = 0; a < kRank; ++a)
        flows_[i * kRank + a] = std::isfinite(values[1 + a]) ? values[1 + a] / kFlowScale : 0;
    }
  }

  // Cellpose samples the flows at p L / (L - 1) - 0.5, for a position p along a side of L.
  float stretch(int a) const {
    return 1 / static_cast<float>(std::max<Index>(tiling_.image()[kFirstAxis + a].size() - 1, 1));
  }

  Particle particle_at(const Point& pixel) const {
    Particle particle = {.start = static_cast<std::int32_t>(labels_.index_of(pixel))};
    for (int a = 0; a < kRank; ++a) {
      const Index own = pixel[kFirstAxis + a];
      const Interval window = block_.window[kFirstAxis + a];
      particle.shift[a] = static_cast<float>(own) * stretch(a) - 0.5F;
      particle.low[a] = static_cast<float>(window.begin - own);
      particle.high[a] = static_cast<float>(window.end - 1 - own);
    }
    return particle;
  }

  static int floor_of(float value) {
    const auto whole = static_cast<int>(value);
    return whole - (value < static_cast<float>(whole) ? 1 : 0);
  }

  template <int kAxis = 0>
  static Vector interpolate(const float* corner, const Vector& weights,
                            const std::array<Index, kRank>& strides) {
    Vector result;
    if constexpr (kAxis == kRank) {
      std::copy_n(corner, kRank, result.begin());
    } else {
      result = interpolate<kAxis + 1>(corner, weights, strides);
      const Vector next = interpolate<kAxis + 1>(corner + strides[kAxis] * kRank, weights, strides);
      for (int a = 0; a < kRank; ++a) result[a] += weights[kAxis] * (next[a] - result[a]);
    }
    return result;
  }

  // The pixels of a segment take each step together, so that their loads overlap.
  void follow(const Foreground::Segment& segment) {
    std::array<Index, kRank> strides{};
    Vector scales{};
    for (int a = 0; a < kRank; ++a) {
      strides[a] = labels_.stride(kFirstAxis + a);
      scales[a] = 1 + stretch(a);
    }
    particles_.clear();
    for (Point pixel = segment.first; pixel[kX] < segment.first[kX] + segment.length; ++pixel[kX])
      particles_.push_back(particle_at(pixel));
    size_t moving = particles_.size();
    for (Index step = 0; step < settings_.steps && moving > 0; ++step) {
      for (size_t i = 0; i < moving;) {
        if (advance(particles_[i], scales, strides)) {
          ++i;
        } else {
          std::swap(particles_[i], particles_[--moving]);
        }
      }
    }
    for (const Particle& particle : particles_) settle(particle, strides);
  }

  // Returns whether it moved.
  bool advance(Particle& particle, const Vector& scales,
               const std::array<Index, kRank>& strides) const {
    Index corner = particle.start;
    Vector weights;
    for (int a = 0; a < kRank; ++a) {
      const float sampled = particle.place[a] * scales[a] + particle.shift[a];
      const int below = floor_of(sampled);
      weights[a] = sampled - static_cast<float>(below);
      corner += below * strides[a];
    }
    const Vector flow = interpolate(flows_ + corner * kRank, weights, strides);
    float moved = 0;
    for (int a = 0; a < kRank; ++a) {
      const float next =
          std::min(std::max(particle.place[a] + flow[a], particle.low[a]), particle.high[a]);
      moved += std::abs(next - std::exchange(particle.place[a], next));
    }
    return moved > kAtRest;
  }

  void settle(const Particle& particle, const std::array<Index, kRank>& strides) {
    Index end = particle.start;
    bool has_gone_far = false;
    for (int a = 0; a < kRank; ++a) {
      end += floor_of(particle.place[a]) * strides[a];
      has_gone_far = has_gone_far || particle.place[a] < particle.low[a] + kCellMargin ||
                     particle.place[a] > particle.high[a] - kCellMargin;
    }
    labels_[particle.start] = static_cast<std::int32_t>(end);
    ++counts_[end];
    const auto pixel = [&](Index i) { return Box::at(labels_.point_of(i), {1, 1, 1}); };
    if (has_gone_far && block_.core.contains(pixel(particle.start)) &&
        !block_.window.contains(intersect(tiling_.grown(pixel(end), kCellMargin), tiling_.image())))
      has_escaped_ = true;
  }

  template <class Visit>
  void for_each_near(Index centre, Index radius, Visit visit) const {
    for_each_row(tiling_.grown(Box::of({1, 1, 1}), radius), [&](Index dz, Index dy) {
      const Index row = centre + dz * labels_.stride(kZ) + dy * labels_.stride(kY);
      for (Index i = row - radius; i <= row + radius; ++i) visit(i);
    });
  }

  bool is_peak(Index pixel) const {
    std::int32_t most = 0;
    for_each_near(pixel, kPeakRadius, [&](Index i) { most = std::max(most, counts_[i]); });
    return most == counts_[pixel];
  }

  // Where seeds collide, the one with the larger count wins.
  void grow_seed(std::int32_t seed) const {
    std::vector<Index> grown = {seed};
    for (size_t step = 0, done = 0; step < kGrowthSteps; ++step) {
      for (const size_t end = grown.size(); done < end; ++done) {
        for_each_near(grown[done], 1, [&](Index i) {
          if (counts_[i] > kGrowthAbove && std::ranges::count(grown, i) == 0) grown.push_back(i);
        });
      }
    }
    for (const Index i : grown) {
      if (counts_[seeds_[i]] <= counts_[seed]) seeds_[i] = seed;
    }
  }

  // Whatever a flood from outside the mask's box does not reach becomes the mask's.
  void fill_holes(std::int32_t label, const Box& box) {
    const Box around = tiling_.grown(box, 1);
    const Dense<std::uint8_t> is_open = {reinterpret_cast<std::uint8_t*>(scores_.data),
                                         tiling_.grown(box, 2)};
    std::ranges::fill(is_open.all(), 0);
    const auto for_each_pixel = [&](auto visit) {
      for_each_row(around, [&](Index z, Index y) {
        const Point first = {z, y, around[kX].begin};
        const auto [own, open] = std::pair(labels_.at(first), is_open.at(first));
        for (Index x = 0; x < around[kX].size(); ++x) visit(own[x], open[x]);
      });
    };
    for_each_pixel([&](std::int32_t own, std::uint8_t& open) { open = own != label ? 1 : 0; });
    std::int32_t* const stack = counts_.data;
    stack[0] = static_cast<std::int32_t>(is_open.index_of(around.origin()));
    is_open[stack[0]] = 0;
    for (Index size = 1; size > 0;) {
      const Index pixel = stack[--size];
      for (int a = kFirstAxis; a <= kX; ++a) {
        for (const Index i : {pixel - is_open.stride(a), pixel + is_open.stride(a)}) {
          if (std::exchange(is_open[i], 0) != 0) stack[size++] = static_cast<std::int32_t>(i);
        }
      }
    }
    for_each_pixel([&](std::int32_t& own, std::uint8_t open) { own = open != 0 ? label : own; });
  }

  const CellposeSettings& settings_;
  const Tiling& tiling_;
  const Block& block_;
  Dense<std::int32_t> labels_;  // First each pixel's end point, and then its seed.
  Dense<std::int32_t> counts_;  // The end points in each pixel.
  Dense<std::int32_t> seeds_;   // The seed that has grown over each pixel.
  Dense<float> scores_;
  float* flows_;
  Arena& arena_;
  std::vector<Particle> particles_;
  bool has_escaped_ = false;  // A pixel of the core has ended near the window's edge.
};

std::optional<BlockObjects> decode_flows(const CellposeSettings& settings,
                                         const Foreground& foreground, const ObjectMap& map,
                                         const Block& block, Arena arena) {
  return map.tiling().rank() == 3 ? Dynamics<3>(settings, foreground, block, arena).objects(map)
                                  : Dynamics<2>(settings, foreground, block, arena).objects(map);
}

}  // namespace

void configure_cellpose(const MethodArguments& given, ObjectSpec& spec) {
  const int rank = given.fields.rank;
  if (given.fields.colour_channels() != rank + 1 || !is_float(given.fields.dtype)) {
    throw UsageError(
        "this takes the flows along {}y and x, and then the cells' logit, as floats, and is given "
        "{} channels of {}",
        rank == 3 ? "z, " : "", given.fields.colour_channels(), name_of(given.fields.dtype));
  }
  spec.foreground = {.kind = ForegroundRule::Kind::above,
                     .channel = rank,
                     .threshold = static_cast<float>(given.number("threshold")),
                     .extras = std::vector<int>(rank)};
  std::iota(spec.foreground.extras.begin(), spec.foreground.extras.end(), 0);
  spec.class_names = {""};
  spec.has_own_scores = true;
  const auto pixels = static_cast<double>(spec.info.box().volume());
  spec.rules.pixels = {kUsualLeastPixels, static_cast<Index>(kLargestShare * pixels) + 1};
  const CellposeSettings settings = {
      Reach(given), static_cast<Index>(given.number("steps", kUsualSteps)),
      given.number("flow_threshold", kUsualFlowError), given.number("fill_holes", 1) != 0};
  const Tiling tiling(spec.info.extent, rank);
  const Index checked =
      rank == 2 ? tiling.grown(Box::of(settings.reach.sides), 1).with(kZ, {0, 1}).volume() : 0;
  use_blocks({settings.reach.halo(kCellMargin),
              [=](const Box& window) {
                const Index all = tiling.grown(window, kGrowthSteps).volume();
                return all * (4 + rank) * Index{sizeof(float)} + Regions::bytes_for(window) +
                       3 * std::min(checked, all) * Index{sizeof(double)};
              },
              [](const Foreground&) { return std::array<Index, 2>{kFirstCellHalo, 0}; },
              std::bind_front(decode_flows, settings)},
             spec);
}

}  // namespace tilewise::objects
