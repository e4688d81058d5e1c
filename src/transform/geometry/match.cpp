#include "base/error.hpp"
#include "image_ops/warp.hpp"
#include "transform/geometry/geometry.hpp"

namespace tilewise {
namespace {

bool has_position(const ArrayInfo& info) {
  const World& world = info.position.world();
  if (world.kind == World::Kind::stage) return info.spacing()[kY] > 0 && info.spacing()[kX] > 0;
  return world.kind == World::Kind::map || world.space > 0;
}

// Whether the image is axis-aligned and starts at 0, as programs write one whose position is lost.
bool is_at_origin(const ArrayInfo& info) {
  const Affine map = info.position.to_world();
  return map == Affine::scaling({map.column_norm(kZ), map.column_norm(kY), map.column_norm(kX)});
}

std::optional<Affine> by_position(const ArrayInfo& image, const ArrayInfo& other) {
  const World& own = image.position.world();
  const World& theirs = other.position.world();
  if (own.kind != theirs.kind || !has_position(image) || !has_position(other)) return std::nullopt;
  if (!own.crs.empty() && !theirs.crs.empty() && own.crs != theirs.crs)
    throw UsageError("its coordinate system is {}, and the image's is {}", theirs.crs.substr(0, 80),
                     own.crs.substr(0, 80))
        .with_hint("reproject it first");
  const World alike = own.kind == World::Kind::map ? theirs : theirs.in_units(own.micrometres);
  const std::optional<Affine> from_world =
      alike.from_pixels.compose(other.position.to_source()).inverse();
  if (!from_world) return std::nullopt;
  Affine back = from_world->compose(image.position.to_world());
  const bool has_depth =
      image.rank == 3 &&
      (own.kind != World::Kind::stage || (image.spacing()[kZ] > 0) == (other.spacing()[kZ] > 0));
  if (!has_depth) back.rows[kZ] = Affine{}.rows[kZ];
  return rounded_over(back, image.extent);
}

// Returns the image's outer edges, in the other's pixels and from the other's corner.
Bounds edges_in(const ArrayInfo& image, const Affine& back) {
  const Affine half = Affine::shifting({0.5, 0.5, 0.5});
  return bounds_after(half.compose(back).compose(*half.inverse()),
                      Bounds{{}, to_triple(image.extent)});
}

// Whether the edges agree to within a pixel of the coarser image.
bool have_same_edges(const ArrayInfo& image, const Affine& back, const ArrayInfo& other) {
  const Bounds edges = edges_in(image, back);
  return std::ranges::all_of(kAxes, [&](int a) {
    const double pixel =
        std::max(std::hypot(back.rows[a][kZ], back.rows[a][kY], back.rows[a][kX]), 1.0);
    return std::abs(edges.low[a]) < pixel &&
           std::abs(edges.high[a] - static_cast<double>(other.extent[a])) < pixel;
  });
}

bool overlaps(const ArrayInfo& image, const Affine& back, const ArrayInfo& other) {
  const Bounds edges = edges_in(image, back);
  return std::ranges::all_of(kAxes, [&](int a) {
    return edges.high[a] > 0 && edges.low[a] < static_cast<double>(other.extent[a]);
  });
}

// One factor must give both sides of a plane, however they were rounded. A side that differs by a
// few pixels was cropped or padded, which a resize would not undo.
Affine by_extent(const ArrayInfo& image, const ArrayInfo& other) {
  constexpr double kLeastResize = 1.2;
  Triple steps = to_triple(other.extent);
  for (const int a : kAxes) steps[a] /= static_cast<double>(image.extent[a]);
  const int longer = image.extent[kY] > image.extent[kX] ? kY : kX;
  const double factor = steps[longer];
  const auto follows = [&](int a) {
    return std::abs(factor * static_cast<double>(image.extent[a]) -
                    static_cast<double>(other.extent[a])) < 2 * std::max(factor, 1.0);
  };
  const bool is_resize = std::max(factor, 1 / factor) >= kLeastResize && follows(kY) &&
                         follows(kX) && (steps[kZ] == 1 || follows(kZ));
  if (image.extent != other.extent && !is_resize) {
    throw UsageError("its size is {}, and the image's is {}, and no position tells how they lie",
                     shape_text(other), shape_text(image))
        .with_hint("give them one extent");
  }
  return Affine::covering(steps);
}

}  // namespace

Affine rounded_over(Affine map, const Extent& extent) {
  constexpr double kNegligiblePixels = 0.01;
  for (auto& row : map.rows) {
    for (int k = 0; k <= Affine::kShift; ++k) {
      const double lever = k == Affine::kShift ? 1 : static_cast<double>(extent[k]);
      if (std::abs(row[k] - std::round(row[k])) * lever < kNegligiblePixels)
        row[k] = std::round(row[k]);
    }
  }
  return map;
}

std::string shape_text(const ArrayInfo& info) {
  return join(std::span(info.extent).last(info.rank), " x ");
}

Affine matching(const ArrayInfo& image, const ArrayInfo& other) {
  if (image.rank != other.rank)
    throw UsageError("its size is {}, and the image's is {}", shape_text(other), shape_text(image))
        .with_hint("name the axes of both");
  const std::optional<Affine> back = by_position(image, other);
  if (!back) return by_extent(image, other);
  // In microscope stage coordinates, a file that states no origin states no direction either.
  const bool is_on_stage = image.position.world().kind == World::Kind::stage;
  if (is_on_stage && is_at_origin(other) && image.extent == other.extent) return {};
  if (have_same_edges(image, *back, other)) return *back;
  if (is_at_origin(other)) {
    const Affine covering =
        Affine::covering({back->column_norm(kZ), back->column_norm(kY), back->column_norm(kX)});
    if (image.extent == other.extent || have_same_edges(image, covering, other))
      return by_extent(image, other);
    // The spacing may be a default that some program wrote, so it cannot be trusted to place the
    // file.
    if (is_at_origin(image) && covering != Affine{}) {
      throw UsageError("its {} pixels of {} micrometres do not cover the image's {} of {}",
                       shape_text(other), other.spacing()[kX], shape_text(image),
                       image.spacing()[kX])
          .with_hint("correct the spacing that is wrong");
    }
  }
  if (overlaps(image, *back, other)) return *back;
  if (is_at_origin(image) && image.extent == other.extent) return {};
  throw UsageError("it lies elsewhere in the world than the image")
      .with_hint("correct its position");
}

bool lies_within(const ArrayInfo& image, const Affine& back, const ArrayInfo& other) {
  const Bounds centres = bounds_after(back, bounds_of(image.box()));
  return std::ranges::all_of(kAxes, [&](int a) {
    return centres.low[a] > -1 &&
           centres.high[a] <
               static_cast<double>(other.extent[a]) + (have_same_edges(image, back, other) ? 1 : 0);
  });
}

LazyImage matched(const LazyImage& other, const ArrayInfo& image, const Affine& back) {
  const LazyImage moved = other.with_new_chain().transformed(
      back, image.extent, {.is_resize = lies_within(image, back, other.info())});
  ArrayInfo info = moved.info();
  info.position = image.position;
  info.axes_from = image.axes_from;
  return LazyImage(with_info(moved.array(), std::move(info)));
}

}  // namespace tilewise
