// The table of steps, and the functions that apply each from its arguments.

#include <numbers>

#include "base/parse.hpp"
#include "transform/blurred.hpp"
#include "transform/colour/colour.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/colour/stain.hpp"
#include "transform/geometry/geometry.hpp"
#include "transform/statistics/otsu.hpp"
#include "transform/statistics/tissue.hpp"
#include "transform/steps/arguments.hpp"

namespace tilewise {
namespace {

using enum Parameter::Form;
using enum Parameter::RangeUse;
using enum StepKind::Effect;
using Given = const StepArguments&;

constexpr double kMost = 1e12;
constexpr double kLeastFactor = 1e-9;
constexpr double kStrongest = 1e3;  // The largest factor of a colour change.
constexpr double kWidestBlur = 256;
constexpr double kHighestFill = kHighest<float>;

constexpr std::string_view kAutomaticLevels[] = {"otsu"};

constexpr Parameter needed(Parameter parameter) {
  parameter.required = true;
  return parameter;
}

constexpr Parameter kSize = {"size", list, none, 1, kMost, true};
constexpr Parameter kFactors = {"factor", list, all_axes, kLeastFactor};
constexpr Parameter kFactor = needed({"factor", number, all_axes, 0, kStrongest});
constexpr Parameter kAxis = {"axis", direction, each_axis};
constexpr Parameter kExpand = {"expand", flag};
constexpr Parameter kSeed = {"seed", number, seed, 0, 0x1p53, true};
constexpr Parameter kBorder = {.name = "border", .form = word, .words = kBorders};
constexpr Parameter kFill = {"fill", list, none, -kHighestFill, kHighestFill};
constexpr Parameter kTarget = {"target", list};

std::vector<Parameter> sampled(std::vector<Parameter> own) {
  own.insert(
      own.end(),
      {{.name = "interp", .form = word, .words = kFilters}, kBorder, kFill, {"antialias", flag}});
  return own;
}

// The geometric steps have a namespace, as they share names with the functions that they call.
namespace step {

constexpr double kUsualGrid = 64;

LazyImage cut(Given given, const Box& box) {
  return given.image.cropped(box, given.border().value_or(Border::constant), given.list("fill"));
}

Triple axis_of(Given given) {
  const std::vector<double> numbers = given.list("axis");
  const std::string name = given.string("axis", "z");
  Triple axis{};
  for (const int a : kAxes)
    axis[a] = numbers.empty() ? (name[0] == kAxisNames[a] ? 1 : 0) : numbers[kX - a];
  if (axis == Triple{}) throw UsageError("axis 0,0,0: give a direction");
  if (given.info().rank == 2 && (axis[kY] != 0 || axis[kX] != 0))
    throw UsageError("axis {}{}: a flat image turns only about z", name, join(numbers));
  return axis;
}

// Rows and columns go x, y, z. An extra column is the translation, and an extra row must be that of
// the identity.
Affine inverse_matrix(const std::vector<double>& numbers, int rank) {
  const int count = static_cast<int>(numbers.size());
  const int columns = count == rank * rank ? rank : rank + 1;
  const bool has_last_row = count == (rank + 1) * (rank + 1);
  if (count != rank * columns && !has_last_row) {
    throw UsageError("matrix: an image of {} axes takes {} rows of {} or {} numbers, not {}", rank,
                     rank, rank, rank + 1, count);
  }
  for (int k = 0; k <= rank && has_last_row; ++k) {
    if (std::abs(numbers[rank * columns + k] - (k == rank ? 1 : 0)) > 1e-12)
      throw UsageError(text("matrix {}", join(numbers)), "the last row must be zeros and a 1");
  }
  Affine map;
  for (int i = 0; i < rank; ++i) {
    for (int k = 0; k < columns; ++k)
      map.rows[kX - i][k < rank ? kX - k : Affine::kShift] = numbers[i * columns + k];
  }
  const std::optional<Affine> inverse = map.inverse();
  if (!inverse) throw UsageError(text("matrix {}", join(numbers)), "it is singular");
  return *inverse;
}

// Gives the result of a deskew or the like an axis-aligned position, with the same first pixel.
LazyImage upright(const LazyImage& image, const Triple& spacing) {
  ArrayInfo info = image.info();
  const Affine before = info.position.to_world();
  Affine map = Affine::shifting(before.column(Affine::kShift));
  for (const int a : kAxes)
    map.rows[a][a] =
        std::copysign(before.column_norm(a), info.position.world().from_pixels.rows[a][a]);
  const bool is_map = info.position.world().kind == World::Kind::map;
  for (int a = kY; a <= kX && is_map && info.spacing()[a] > 0; ++a)
    map.rows[a][a] *= spacing[a] / info.spacing()[a];
  info.position = info.position.moved_to(map).with_spacing(spacing);
  return image.with_pixels({{with_info(image.array(), std::move(info))}});
}

void check_exclusive(const StepValues& given, std::string_view first, std::string_view second) {
  if (given.has(first) && given.has(second))
    throw UsageError("{} and {} exclude each other", first, second).with_hint("give one of them");
}

LazyImage crop(Given given) {
  const Extent size = given.whole_per_axis("size", 1);
  if (given.has("origin")) return cut(given, Box::at(given.whole_per_axis("origin", 0), size));
  const Triple place = given.per_axis("place", 0.5);
  Point origin{};
  for (const int a : kAxes) {
    // Each origin gets an equal part of the range of `place`. The slack is negative if the crop
    // pads.
    const Index slack = given.info().extent[a] - size[a];
    const Index positions = std::abs(slack) + 1;
    const auto step = static_cast<Index>(place[a] * static_cast<double>(positions));
    origin[a] = std::min(step, positions - 1) * (slack < 0 ? -1 : 1);
  }
  return cut(given, Box::at(origin, size));
}

LazyImage pad(Given given) {
  const Extent before = given.whole_per_axis("width", 0);
  const Extent after = given.has("after") ? given.whole_per_axis("after", 0) : before;
  Box box;
  for (const int a : kAxes) box[a] = {-before[a], given.info().extent[a] + after[a]};
  return cut(given, box);
}

LazyImage scale(Given given) {
  if (given.has("size"))
    return resize(given.image, given.whole_per_axis("size", 1), given.sampling());
  const Triple factors = given.has("mpp")
                             ? factors_for_spacing(given.info(), given.list("mpp"), "mpp")
                             : given.per_axis("factor", 1);
  return scale(given.image, factors, given.sampling());
}

LazyImage flip(Given given) { return flip(given.image, given.string("axes", ""), "axes"); }

LazyImage rotate(Given given) {
  return move_about_centre(given.image,
                           rotation(given.info(), given.number("angle"), axis_of(given)),
                           given.flag("expand"), given.sampling());
}

LazyImage turn(Given given) {
  return move_about_centre(
      given.image, rotation(given.info(), 90 * given.number("quarters"), axis_of(given)), true, {});
}

LazyImage zoom(Given given) {
  Triple steps = given.per_axis("factor", 1);
  for (double& step : steps) step = 1 / step;
  return move_about_centre(given.image, Affine::scaling(steps), false, given.sampling());
}

LazyImage shear(Given given) {
  const std::vector<double> angles = given.list("angle");
  Affine along_x;
  Affine along_y;
  along_x.rows[kX][kY] = -std::tan(angles[0] * std::numbers::pi / 180);
  if (angles.size() > 1) along_y.rows[kY][kX] = -std::tan(angles[1] * std::numbers::pi / 180);
  return move_about_centre(given.image, along_x.compose(along_y), given.flag("expand"),
                           given.sampling());
}

LazyImage shift(Given given) {
  Triple back = given.per_axis("offset", 0);
  for (const int a : kAxes)
    back[a] *= given.flag("relative") ? -static_cast<double>(given.info().extent[a]) : -1;
  return given.image.transformed(Affine::shifting(back), given.info().extent, given.sampling());
}

LazyImage affine(Given given) {
  const Affine back = inverse_matrix(given.list("matrix"), given.info().rank);
  const Extent size = given.has("size") ? given.whole_per_axis("size", 1) : given.info().extent;
  const LazyImage moved = given.flag("expand")
                              ? move_about_centre(given.image, back, true, given.sampling())
                              : given.image.transformed(back, size, given.sampling());
  return given.has("mpp") ? upright(moved, given.per_axis("mpp", 0)) : moved;
}

LazyImage elastic(Given given) {
  const Elastic field{given.seed(), given.info().first_axis(), given.number("strength"),
                      given.number("grid", kUsualGrid)};
  return given.image.transformed(field, given.info().extent, given.sampling());
}

void check_crop(const StepValues& given) { check_exclusive(given, "origin", "place"); }

void check_scale(const StepValues& given) {
  const std::array ways = {given.has("factor"), given.has("mpp"), given.has("size")};
  if (std::ranges::count(ways, true) != 1) throw UsageError("give one of factor, mpp and size");
}

void check_flip(const StepValues& given) {
  const std::string axes = given.string("axes", "");
  if (axes.find_first_not_of("xyz") != std::string::npos)
    throw UsageError(text("axes {}", axes), "give x, y, z, or several, such as xy");
}

void check_shear(const StepValues& given) {
  const std::vector<double> angles = given.list("angle");
  if (angles.size() > 2) throw UsageError(text("angle {}", join(angles)), "give one for x, or two");
}

void check_affine(const StepValues& given) {
  if (given.flag("expand")) check_exclusive(given, "size", "expand");
  // Nine numbers suit either rank, and are singular for both or for neither.
  const std::vector<double> numbers = given.list("matrix");
  inverse_matrix(numbers, numbers.size() < 9 ? 2 : 3);
}

void check_elastic(const StepValues& given) {
  const double strongest = Elastic::kMaxStrength * given.number("grid", kUsualGrid);
  if (given.number("strength") > strongest) {
    throw UsageError(text("strength {}", given.number("strength")), "the image could fold")
        .with_hint("give at most {}, or a wider grid", strongest);
  }
}

}  // namespace step

// Makes a step of a function from one array to another.
template <ArrayPtr (*kCompute)(const ArrayPtr&, Given)>
LazyImage from_array(Given given) {
  return given.image.with_pixels({{kCompute(given.image.array(), given)}});
}

ArrayPtr brightness(const ArrayPtr& in, Given a) {
  return adjust_contrast(in, a.number("factor"), 0);
}
ArrayPtr contrast(const ArrayPtr& in, Given a) {
  return adjust_contrast(in, a.number("factor"),
                         a.number("centre", has_white(in->info().dtype) ? 0.5 : 0));
}
ArrayPtr gamma(const ArrayPtr& in, Given a) { return adjust_gamma(in, a.number("exponent")); }
ArrayPtr hue(const ArrayPtr& in, Given a) { return adjust_hue(in, a.number("turns")); }
ArrayPtr saturation(const ArrayPtr& in, Given a) {
  return adjust_saturation(in, a.number("factor"));
}
ArrayPtr stain_jitter(const ArrayPtr& in, Given a) {
  return jitter_stain(in, a.triple("gain", 1), a.triple("bias", 0));
}
template <StainMethod kMethod>
ArrayPtr stain(const ArrayPtr& in, Given a) {
  return normalize_stain(in, a.reference, kMethod, a.list("target"));
}
ArrayPtr blur(const ArrayPtr& in, Given a) {
  require_intensities(in->info());
  return gaussian_blur(of_kernel_type(in), a.per_axis("sigma", 0),
                       a.border().value_or(Border::reflect));
}
ArrayPtr noise(const ArrayPtr& in, Given a) { return add_noise(in, a.number("sigma"), a.seed()); }
ArrayPtr channels(const ArrayPtr& in, Given a) {
  const std::vector<double> indices = a.list("indices");
  return select_channels(in, {indices.begin(), indices.end()}, true);
}
ArrayPtr grey(const ArrayPtr& in, Given /*a*/) { return to_grey(in); }
Normalization mode_of(const StepValues& a) {
  const std::string mode = a.string("mode", "unit");
  return with_error_context("mode " + mode, [&] { return parse_normalization(mode); });
}
ArrayPtr normalized(const ArrayPtr& in, Given a) {
  return normalize(in, a.reference, mode_of(a), a.list("mean"), a.list("std"));
}
ArrayPtr argmax(const ArrayPtr& in, Given /*a*/) { return argmax_channels(in); }
ArrayPtr deconvolve(const ArrayPtr& in, Given a) {
  return separate_stains(in, a.string("stain", "all"), a.list("vectors"));
}
ArrayPtr threshold(const ArrayPtr& in, Given a) {
  if (a.string("level", "").empty()) return threshold_above(in, a.number("level"));
  return threshold_above(in, otsu_threshold(a.image, a.number("above", -HUGE_VAL)));
}
void check_threshold(const StepValues& a) {
  if (a.has("above") && a.string("level", "").empty())
    throw UsageError("above is for the level otsu");
}

LazyImage skip_glass(Given a) {
  return without_glass(a.image, a.number("threshold", kDefaultTissueThreshold), a.list("fill"));
}

const StepKind kSteps[] = {
    {"crop",
     geometric,
     "Keep a box",
     {needed(kSize),
      {"origin", list, none, -kMost, kMost, true},
      {"place", list, each_axis, 0, 1},
      kBorder,
      kFill},
     step::crop,
     step::check_crop},
    {"pad",
     geometric,
     "Add pixels round the edge",
     {needed({"width", list, none, 0, kMost, true}),
      {"after", list, none, 0, kMost, true},
      kBorder,
      kFill},
     step::pad},
    {"scale", geometric, "Resize",
     sampled({kFactors, {"mpp", list, all_axes, kLeastFactor}, kSize}), step::scale,
     step::check_scale},
    {"flip", geometric, "Mirror", {needed({"axes", word})}, step::flip, step::check_flip},
    {"rotate", geometric, "Turn about any axis",
     sampled({needed({"angle", number, all_axes}), kAxis, kExpand}), step::rotate},
    {"turn",
     geometric,
     "Turn by right angles",
     {needed({"quarters", number, all_axes, -kMost, kMost, true}), kAxis},
     step::turn},
    {"zoom", geometric, "Magnify about the centre", sampled({needed(kFactors)}), step::zoom},
    {"shear", geometric, "Slant", sampled({needed({"angle", list, all_axes, -89, 89}), kExpand}),
     step::shear, step::check_shear},
    {"shift", geometric, "Move", sampled({needed({"offset", list, each_axis}), {"relative", flag}}),
     step::shift},
    {"affine", geometric, "Apply a matrix",
     sampled({needed({"matrix", list}), kSize, kExpand, {"mpp", list, none, kLeastFactor}}),
     step::affine, step::check_affine},
    {"elastic", geometric, "Bend smoothly",
     sampled({needed({"strength", number, all_axes, 0}), {"grid", number, all_axes, 1}, kSeed}),
     step::elastic, step::check_elastic},

    {"brightness", photometric, "Multiply intensities", {kFactor}, from_array<brightness>},
    {"contrast",
     photometric,
     "Stretch intensities",
     {kFactor, {"centre", number, all_axes}},
     from_array<contrast>},
    {"gamma",
     photometric,
     "Raise intensities to a power",
     {needed({"exponent", number, all_axes, 1 / kStrongest, kStrongest})},
     from_array<gamma>},
    {"hue", photometric, "Turn hues", {needed({"turns", number, all_axes})}, from_array<hue>},
    {"saturation", photometric, "Strengthen or fade colours", {kFactor}, from_array<saturation>},
    {"stain_jitter",
     photometric,
     "Vary haematoxylin and eosin",
     {{"gain", list, each_axis, 0, kStrongest}, {"bias", list, each_axis, -kStrongest, kStrongest}},
     from_array<stain_jitter>},
    {"blur",
     photometric,
     "Apply a Gaussian filter",
     {needed({"sigma", list, all_axes, 0, kWidestBlur}), kBorder},
     from_array<blur>},
    {"noise",
     photometric,
     "Add Gaussian noise",
     {needed({"sigma", number, all_axes, 0}), kSeed},
     from_array<noise>},
    {"skip_glass",
     photometric,
     "Leave blank glass unread",
     {{"threshold", number, none, 0, 1}, kFill},
     skip_glass},

    {"macenko", conversion, "Normalise stains", {kTarget}, from_array<stain<StainMethod::macenko>>},
    {"reinhard",
     conversion,
     "Normalise colours",
     {kTarget},
     from_array<stain<StainMethod::reinhard>>},
    {"deconvolve",
     conversion,
     "Separate stains",
     {{.name = "stain", .form = word, .words = kStainNames}, {"vectors", list}},
     from_array<deconvolve>},
    {"channels",
     conversion,
     "Select channels",
     {needed({"indices", list, none, -kMaxChannels, kMaxChannels, true})},
     from_array<channels>},
    {"grey", conversion, "Make one channel of luma", {}, from_array<grey>},
    {"normalize",
     conversion,
     "Scale to float32",
     {{"mode", word}, {"mean", list}, {"std", list}},
     from_array<normalized>,
     [](const StepValues& a) { mode_of(a); }},
    {"argmax", conversion, "Label by the largest channel", {}, from_array<argmax>},
    {"threshold",
     conversion,
     "Label what is above a level",
     {needed({.name = "level", .form = number_or_word, .words = kAutomaticLevels}), {"above"}},
     from_array<threshold>,
     check_threshold},
};

}  // namespace

std::span<const StepKind> all_steps() { return kSteps; }

}  // namespace tilewise
