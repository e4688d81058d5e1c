// StarDist's non-maximum suppression (Schmidt et al., 2018). A candidate survives unless a survivor
// of higher probability overlaps it. In a window, a candidate that something outside could overlap
// is undecided, and so is one that an undecided candidate would suppress.

#include <numeric>

#include "base/error.hpp"
#include "objects/methods/blocks.hpp"
#include "objects/methods/star_polygon.hpp"

namespace tilewise::objects {
namespace {

constexpr double kUsualOverlap = 0.4;
constexpr double kUsualBorder = 2;
constexpr double kUsualLongestRay = 128;
// The halo, in longest rays: to a candidate, to those that overlap it, and as far again.
constexpr Index kRaysInFirstHalo = 4;
constexpr Index kRaysInWidestHalo = 5;

struct StarDistSettings {
  Extent grid;
  Index rays;
  double most_overlap;
  Index reach;
};

Index radius_of(float longest_ray) { return saturate<std::int16_t>(longest_ray + 1.5); }

class Suppression {
 public:
  static Index bytes_for(const Box& window, const Extent& grid) {
    return Grid(window, grid).size() * Index{sizeof(Candidate) + sizeof(std::int32_t)} +
           std::min(window.volume(), kMostCorePixels) * Index{sizeof(std::int32_t)};
  }

  Suppression(const StarDistSettings& settings, const Foreground& foreground, const Block& block,
              const Box& image, Arena& arena)
      : settings_(settings),
        foreground_(foreground),
        block_(block),
        image_(image),
        widest_(radius_of(foreground.largest_extra())),
        cells_(arena.take_filled(cells_in(block.window), Candidate())),
        order_(arena.take<std::int32_t>(cells_.box).data),
        labels_(arena.take_filled<std::int32_t>(block.core, 0)),
        values_(foreground.rule().stored()),
        own_(settings.rays),
        other_(settings.rays) {
    foreground.for_each_segment(cells_.box,
                                [&](const Foreground::Segment& segment) { load(segment); });
    std::sort(order_, order_ + count_,
              [&](std::int32_t a, std::int32_t b) { return precedes(a, b); });
  }

  std::optional<BlockObjects> run() {
    for (const std::int32_t i : std::span(order_, count_)) {
      Candidate& candidate = cells_[i];
      if (candidate.state == State::none) continue;
      if (candidate.state == State::waiting) decide(i);
      if (candidate.state != State::undecided || intersect(box_of(i), block_.core).empty())
        continue;
      if (!block_.is_widest) return std::nullopt;
      fail_past_reach(centre_of(i), 2, settings_.reach);
    }
    return BlockObjects{labels_, [cells = cells_, &foreground = foreground_, image = image_,
                                  rays = settings_.rays](std::int32_t label) {
                          return describe(
                              foreground, cells[label - 1], rays,
                              Tiling::raster_index(cells.point_of(label - 1), image.extent()));
                        }};
  }

 private:
  enum class State : std::uint8_t { none, waiting, undecided, survivor };
  struct Candidate {
    Index offset = 0;
    float probability = 0;
    std::int16_t radius = 0;
    State state = State::none;
  };

  static Part describe(const Foreground& foreground, const Candidate& survivor, Index rays,
                       Index key) {
    std::vector<float> values(foreground.rule().stored());
    foreground.read_values(survivor.offset, values);
    const auto classes = std::span(values).subspan(1 + rays);
    const Index label = classes.empty() ? 1 : std::ranges::max_element(classes) - classes.begin();
    return {.id = key, .label = as_class(label), .score = survivor.probability};
  }

  // Returns the cells whose centres lie in a box of pixels.
  Box cells_in(Box box) const {
    for (const int a : kAxes)
      box[a] = {ceil_div(box[a].begin, settings_.grid[a]), ceil_div(box[a].end, settings_.grid[a])};
    return box;
  }
  Point centre_of(Index cell) const {
    const auto [z, y, x] = cells_.point_of(cell);
    return {z, y * settings_.grid[kY], x * settings_.grid[kX]};
  }
  Box around(const Point& centre, Index radius) const {
    return foreground_.tiling().grown(Box::at(centre, {1, 1, 1}), radius);
  }
  Box box_of(Index cell) const { return around(centre_of(cell), cells_[cell].radius); }

  // Of equal probabilities the later comes first, as after NumPy's stable sort is reversed.
  bool precedes(Index a, Index b) const {
    return std::pair(cells_[a].probability, a) > std::pair(cells_[b].probability, b);
  }

  void load(const Foreground::Segment& segment) {
    const Index stored = std::ssize(values_);
    const Index first = cells_.index_of(segment.first);
    for (Index k = 0; k < segment.length; ++k) {
      const float* const values = segment.values + k * stored;
      const float longest = std::accumulate(values + 1, values + 1 + settings_.rays, 0.0F,
                                            [](float a, float b) { return std::max(a, b); });
      const Point centre = {0, segment.first[kY] * settings_.grid[kY],
                            (segment.first[kX] + k) * settings_.grid[kX]};
      if (longest > static_cast<float>(settings_.reach))
        fail_past_reach(centre, 2, settings_.reach);
      const Index radius = radius_of(longest);
      const bool is_exposed =
          !block_.window.contains(intersect(around(centre, radius + widest_), image_));
      cells_[first + k] = {segment.offset + k * stored * Index{sizeof(float)}, values[0],
                           static_cast<std::int16_t>(radius),
                           is_exposed ? State::undecided : State::waiting};
      order_[count_++] = static_cast<std::int32_t>(first + k);
    }
  }

  void read(Index cell, const Point& centre, StarPolygon& polygon) {
    foreground_.read_values(cells_[cell].offset, values_);
    polygon.assign(centre, std::span(values_).subspan(1));
  }

  // Calls `visit` for each candidate within `range` that `is_wanted` and overlaps `own_` too much,
  // until it returns true. Returns whether it did.
  template <class IsWanted, class Visit>
  bool find_overlapping(Index cell, Index range, IsWanted is_wanted, Visit visit) {
    const Point centre = centre_of(cell);
    const Box near = intersect(cells_in(around(centre, range)), cells_.box);
    for (Index y = near[kY].begin; y < near[kY].end; ++y) {
      Index k = cells_.index_of({0, y, near[kX].begin});
      for (Index x = near[kX].begin; x < near[kX].end; ++x, ++k) {
        if (!is_wanted(k)) continue;
        const Point place = {0, y * settings_.grid[kY], x * settings_.grid[kX]};
        const Index dy = place[kY] - centre[kY];
        const Index dx = place[kX] - centre[kX];
        const Index touching = cells_[k].radius + cells_[cell].radius;
        if (dy * dy + dx * dx > touching * touching) continue;
        read(k, place, other_);
        if (own_.overlaps(other_, settings_.most_overlap) && visit(k)) return true;
      }
    }
    return false;
  }

  void decide(std::int32_t cell) {
    read(cell, centre_of(cell), own_);
    own_.index_rows();
    const Index range = cells_[cell].radius + widest_;
    const auto may_suppress = [&](Index k) {
      return cells_[k].state == State::undecided && precedes(k, cell);
    };
    const auto stop = [](Index) { return true; };
    // An adjacent cell is the likeliest to overlap.
    if (find_overlapping(cell, std::ranges::max(settings_.grid), may_suppress, stop) ||
        find_overlapping(cell, range, may_suppress, stop)) {
      cells_[cell].state = State::undecided;
      return;
    }
    cells_[cell].state = State::survivor;
    own_.paint(labels_, cell + 1);
    const auto is_later = [&](Index k) {
      return cells_[k].state == State::waiting ||
             (cells_[k].state == State::undecided && precedes(cell, k));
    };
    find_overlapping(cell, range, is_later, [&](Index k) {
      cells_[k].state = State::none;
      return false;
    });
  }

  const StarDistSettings& settings_;
  const Foreground& foreground_;
  const Block& block_;
  Box image_;
  Index widest_;  // The largest radius of any candidate in the image.
  Dense<Candidate> cells_;
  std::int32_t* order_;  // The candidates' cells, by falling probability.
  Index count_ = 0;
  Dense<std::int32_t> labels_;
  std::vector<float> values_;
  StarPolygon own_;
  StarPolygon other_;
};

// A network's stride is the grid, and its input has the labels' size.
Extent place_labels(const MethodArguments& given, ArrayInfo& info) {
  Triple grid = given.per_axis("grid", 2, 1);
  if (given.network != nullptr) {
    const ArrayInfo& input = given.network->input;
    const Affine& stride = given.network->to_input;
    const Triple own = {1, std::round(stride.rows[kY][kY]), std::round(stride.rows[kX][kX])};
    if (!given.has("grid")) grid = own;
    if (std::ranges::min(grid) < 1) throw UsageError("the model's output is finer than its input");
    if (grid == own && stride == Affine::covering(own)) {
      std::tie(info.extent, info.position) = std::tie(input.extent, input.position);
      return {1, static_cast<Index>(grid[kY]), static_cast<Index>(grid[kX])};
    }
  }
  const Extent whole = {1, static_cast<Index>(grid[kY]), static_cast<Index>(grid[kX])};
  for (const int a : kAxes) info.extent[a] *= whole[a];
  info.position = info.position.compose(Affine::covering(grid).inverse().value());
  return whole;
}

}  // namespace

void configure_stardist(const MethodArguments& given, ObjectSpec& spec) {
  constexpr int kFewestRays = 3;
  if (given.fields.rank != 2)
    throw UsageError("this takes an image, and not a volume")
        .with_hint("to decode each plane, open them as time points with {}", option("axes", "tyx"));
  const int channels = given.fields.colour_channels();
  const std::vector<int> outputs =
      given.network != nullptr ? given.network->output_channels() : std::vector<int>();
  const auto rays =
      static_cast<Index>(given.number("rays", outputs.size() > 1 ? outputs[1] : channels - 1));
  if (rays < kFewestRays || rays >= channels || (outputs.size() > 1 && outputs[0] != 1)) {
    throw UsageError(
        "this takes a probability, {} rays, and perhaps classes, and is given {} channels",
        given.has("rays") ? text("{}", rays) : "then the", channels)
        .with_hint("if they are separate outputs, list them in that order with {}",
                   option("output"));
  }
  spec.foreground = {.kind = ForegroundRule::Kind::above,
                     .threshold = static_cast<float>(given.number("threshold", 0.5)),
                     .needs_probabilities = true,
                     .extras = std::vector<int>(channels - 1),
                     .margin = static_cast<Index>(given.number("border", kUsualBorder))};
  std::iota(spec.foreground.extras.begin(), spec.foreground.extras.end(), 1);
  spec.class_names = {""};
  for (auto c = static_cast<int>(1 + rays); c < channels; ++c) {
    spec.class_names.resize(channels - 1 - rays);
    spec.class_names[c - 1 - rays] = given.fields.band(c).name;
  }
  const StarDistSettings settings = {place_labels(given, spec.info), rays,
                                     given.number("nms", kUsualOverlap),
                                     static_cast<Index>(given.number("reach", kUsualLongestRay))};
  const Index halo = kRaysInWidestHalo * radius_of(static_cast<float>(settings.reach));
  use_blocks(
      {{halo, halo, halo},
       [settings](const Box& window) { return Suppression::bytes_for(window, settings.grid); },
       [](const Foreground& foreground) {
         const Index widest = radius_of(foreground.largest_extra());
         return std::array{kRaysInFirstHalo * widest, widest};
       },
       [settings](const Foreground& foreground, const ObjectMap& map, const Block& block,
                  Arena arena) {
         return Suppression(settings, foreground, block, map.tiling().image(), arena).run();
       },
       settings.grid},
      spec);
}

}  // namespace tilewise::objects
