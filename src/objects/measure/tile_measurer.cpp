#include "objects/measure/tile_measurer.hpp"

#include "array/validity.hpp"
#include "objects/distance_transform.hpp"
#include "objects/measure/convex_hull.hpp"

namespace tilewise::objects {
namespace {

// The perimeter asks whether a pixel's neighbours lie on the border.
constexpr Index kPerimeterHalo = 2;

}  // namespace

Box TileMeasurer::window_of(const Inputs& inputs, const Box& tile) {
  const Tiling& tiling = inputs.map.tiling();
  Extent halo{};
  for (const int a : kAxes) {
    halo[a] = std::clamp(static_cast<Index>(inputs.ring / inputs.spacing[a]), Index{0},
                         tiling.image()[a].size());
    if (tiling.rank() == 2) halo[a] = std::max(halo[a], kPerimeterHalo);
  }
  return tiling.grown(tile, halo);
}

Index TileMeasurer::bytes_for(const Inputs& inputs) {
  const Box tile = inputs.map.tiling()[0];
  const Index per_pixel = sizeof(Span) + sizeof(Run) + sizeof(Part);
  return tile.volume() * (per_pixel + (inputs.image != nullptr ? inputs.image->pixel_bytes() : 0)) +
         window_of(inputs, tile).volume() *
             (Index{sizeof(Index)} + (inputs.ring > 0 ? Index{sizeof(Index) + sizeof(float)} : 0));
}

void TileMeasurer::measure(Index tile, const std::function<void(Index, const Summary&)>& take) {
  const ObjectMap& map = inputs_.map;
  box_ = map.tiling()[tile];
  if (map.is_empty(inputs_.ring > 0 ? window_of(inputs_, box_) : box_)) return;
  map.get(tile, content_);
  spans_.clear();
  for (const Run& run : content_.runs) {
    if (const Index id = content_.parts[run.item].id)
      spans_.push_back({id, run.begin, run.length, run.item, false});
  }
  if (map.tiling().rank() == 2 || inputs_.ring > 0) paint_ids();
  if (inputs_.ring > 0) add_rings();
  if (inputs_.image != nullptr && !spans_.empty()) {
    pixel_memory_.resize(box_.volume() * inputs_.image->pixel_bytes());
    pixels_ = inputs_.image->view(pixel_memory_.data(), box_);
    inputs_.reader->read(pixels_);
  }
  std::sort(spans_.begin(), spans_.end());
  for (auto first = spans_.begin(); first != spans_.end();) {
    const auto end =
        std::find_if(first, spans_.end(), [&](const Span& span) { return span.id != first->id; });
    summarise({first, end});
    take(std::exchange(first, end)->id, summary_);
  }
}

void TileMeasurer::paint_ids() {
  const Box window = window_of(inputs_, box_);
  id_memory_.assign(window.volume(), 0);
  ids_ = {id_memory_.data(), window};
  inputs_.map.for_each_run(window, [&](const Point& first, Index length, Index id) {
    std::fill_n(ids_.at(first), length, id);
  });
}

// As scikit-image's `expand_labels`, a background pixel goes to the nearest object.
void TileMeasurer::add_rings() {
  constexpr double kRounding = 1e-6;
  nearest_ = id_memory_;
  squares_.resize(id_memory_.size());
  std::ranges::transform(id_memory_, squares_.begin(),
                         [](Index id) { return id != 0 ? 0 : INFINITY; });
  distance_transform({squares_.data(), ids_.box}, inputs_.spacing, nearest_.data());
  const double farthest = inputs_.ring * inputs_.ring * (1 + kRounding);
  for_each_row(box_, [&](Index z, Index y) {
    const Index first = ids_.index_of({z, y, box_[kX].begin});
    for (Index i = first; i < first + box_[kX].size(); ++i) {
      if (squares_[i] == 0 || squares_[i] > farthest) nearest_[i] = 0;
    }
    encode_row(&nearest_[first], box_[kX].size(), [&](Index x, Index length, Index id) {
      spans_.push_back({id, pack({z - box_[kZ].begin, y - box_[kY].begin, x}),
                        static_cast<std::uint16_t>(length), 0, true});
    });
  });
}

void TileMeasurer::summarise(std::span<const Span> spans) {
  summary_.clear(inputs_.intensities());
  Summary::Shape& shape = summary_.shape;
  for (const Span& span : spans) {
    const Point first = unpack(span.begin, box_.origin());
    (span.is_ring ? shape.ring_pixels : shape.pixels) += span.length;
    if (inputs_.image != nullptr)
      add_intensities(first, span.length,
                      &summary_.intensities[span.is_ring ? inputs_.channels() : 0]);
    if (span.is_ring) continue;
    shape.label = content_.parts[span.part].label;
    shape.score = content_.parts[span.part].score;
    shape.box = hull(shape.box, Box::at(first, {1, 1, span.length}));
    summary_.hull.push_back(first);
    summary_.hull.emplace_back(first)[kX] += span.length - 1;
    if (inputs_.map.tiling().rank() == 2) add_perimeter(ids_.at(first), span.length);
  }
  if (shape.pixels == 0) return;
  add_moments(spans);
  keep_plane_hulls(summary_.hull);
  for (const Point& vertex : summary_.hull) {
    const Triple place = inputs_.to_world(to_triple(vertex));
    for (const int a : kAxes) {
      shape.low[a] = std::min(shape.low[a], place[a]);
      shape.high[a] = std::max(shape.high[a], place[a]);
    }
  }
}

// The sums are exact, as coordinates count from the tile's corner.
void TileMeasurer::add_moments(std::span<const Span> spans) {
  Triple sums{};
  std::array<Triple, 3> products{};
  for (const Span& span : spans) {
    if (span.is_ring) continue;
    const double length = span.length;
    Triple centre = to_triple(unpack(span.begin, {}));
    centre[kX] += (length - 1) / 2;
    for (const int a : kAxes) {
      sums[a] += length * centre[a];
      for (const int k : kAxes) products[a][k] += length * centre[a] * centre[k];
    }
    products[kX][kX] += (length * length * length - length) / 12;
  }
  Summary::Shape& shape = summary_.shape;
  const auto pixels = static_cast<double>(shape.pixels);
  for (const int a : kAxes) {
    shape.mean[a] = static_cast<double>(box_[a].begin) + sums[a] / pixels;
    for (const int k : kAxes) shape.scatter[a][k] = products[a][k] - sums[a] * sums[k] / pixels;
  }
}

// The estimate of Benkrid and Crookes (2000), which scikit-image uses. A pixel on the border counts
// by how many of its neighbours are on the border too.
void TileMeasurer::add_perimeter(const Index* first, Index length) {
  const Index down = ids_.stride(kY);
  const auto on_border = [&, id = *first](const Index* p) {
    return *p == id && (p[-1] != id || p[1] != id || p[-down] != id || p[down] != id) ? 1 : 0;
  };
  Triple& steps = summary_.shape.steps;
  for (const Index* p = first; p < first + length; ++p) {
    if (on_border(p) == 0) continue;
    const int along_y = on_border(p - down) + on_border(p + down);
    const int straight = along_y + on_border(p - 1) + on_border(p + 1);
    const int diagonal = on_border(p - down - 1) + on_border(p - down + 1) +
                         on_border(p + down - 1) + on_border(p + down + 1);
    double straight_share = 1;
    if (straight == 1 && (diagonal == 1 || diagonal == 2)) {
      straight_share = 0.5;
    } else if ((straight == 0 && diagonal == 2) || (straight == 1 && diagonal == 3)) {
      straight_share = 0;
    } else if (straight < 2 || straight > 3 || diagonal > 2) {
      continue;
    }
    const double vertical = static_cast<double>(along_y) / std::max(straight, 1);
    steps[kZ] += 1 - straight_share;
    steps[kY] += straight_share * vertical;
    steps[kX] += straight_share * (1 - vertical);
  }
}

void TileMeasurer::add_intensities(const Point& first, Index length, Intensity* intensities) const {
  const Validity validity(*inputs_.image);
  with_type(pixels_.dtype, [&]<class T>(T) {
    const ValidValues<T> valid(validity, pixels_.channels);
    for (int c = 0; c < valid.colours(); ++c) {
      Intensity own = intensities[c];
      const T* pixel = pixels_.at<T>(first[kZ], first[kY], first[kX]);
      for (Index x = 0; x < length; ++x, pixel += pixels_.channels) {
        if (valid.is_valid(pixel, c)) own.add(static_cast<double>(pixel[c]));
      }
      intensities[c] = own;
    }
  });
}

}  // namespace tilewise::objects
