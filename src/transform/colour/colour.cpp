#include "transform/colour/colour.hpp"

#include <numeric>
#include <utility>

#include "array/validity.hpp"
#include "base/error.hpp"

namespace tilewise {
namespace {

ArrayPtr in_place(const ArrayPtr& given, const Recolour::Op& op) {
  require_intensities(given->info());
  const ArrayPtr source =
      std::holds_alternative<colour::Rescale>(op) ? given : of_kernel_type(given);
  return recoloured(source, op, source->info().colour_channels(), source->info());
}

// Describes labels that are computed from `source`. Of its channels' metadata, only names remain.
ArrayInfo as_labels(const ArrayInfo& source, Index classes) {
  ArrayInfo info = source;
  info.dtype = label_type(classes, source);
  info.channels = source.visible_channels();
  info.channel_axis = source.alpha == Alpha::mask ? info.channels > 1 : source.channel_axis;
  info.bands.clear();
  info.name_channels(source.alpha == Alpha::mask ? std::vector<std::string>{}
                                                 : source.channel_names());
  info.labels = true;
  info.icc_profile = {};
  info.class_names = {};
  info.class_colours = {};
  inherit_validity(source, info);
  return info;
}

// Turns an alpha channel into a mask, which marks invalid pixels and is not a visible channel.
ArrayPtr with_alpha_hidden(const ArrayPtr& source) {
  ArrayInfo info = source->info();
  if (info.alpha == Alpha::none || info.alpha == Alpha::mask) return source;
  info.alpha = Alpha::mask;
  info.is_mask_hidden = true;
  return with_info(source, std::move(info));
}

// `op` is a colour::Threshold, or its estimator.
ArrayPtr thresholded(const ArrayPtr& given, const auto& op) {
  const ArrayPtr source = with_alpha_hidden(given);
  ArrayInfo info = as_labels(source->info(), 2);
  const int channels = info.channels;
  if (info.channel_names().size() == 1) info.class_names = {"background", info.band(0).name};
  return recoloured(source, op, channels, std::move(info));
}

// The caller has checked `indices`, which may include the mask's channel.
ArrayPtr selected(const ArrayPtr& source, std::vector<int> indices, bool keep_axis) {
  const ArrayInfo& given = source->info();
  ArrayInfo info = given;
  if (given.background.size() > 1) info.background.clear();
  info.bands.clear();
  for (const int index : indices) {
    if (given.background.size() > 1) info.background.push_back(given.background[index]);
    if (!given.bands.empty()) info.bands.push_back(given.bands[index]);
  }
  info.channels = static_cast<int>(indices.size());
  info.channel_axis = keep_axis || info.channels > 1;
  check_limits(info, "the selection");
  if (info.channels == 1 || indices.back() != given.channels - 1) info.alpha = Alpha::none;
  if (info.colour_channels() != given.colour_channels() || !std::ranges::is_sorted(indices))
    info.icc_profile = {};
  if (ArrayPtr fewer = source->with_channels(indices, info)) return fewer;
  return recoloured(source, colour::Select{std::move(indices)}, 0, std::move(info));
}

}  // namespace

void require_intensities(const ArrayInfo& info) {
  if (info.labels) throw UsageError("this image holds labels, whose values must not change");
}

void require_rgb(const ArrayInfo& info) {
  require_intensities(info);
  if (info.colour_channels() != 3) {
    throw UsageError("this needs red, green and blue, and the image is {} ({})",
                     join(info.shape(), " x "), info.axes())
        .with_hint("select three channels, or name its {}", option("axes"));
  }
}

void require_white(const ArrayInfo& info) {
  if (has_white(info.dtype)) return;
  throw UsageError("this needs a white level, and {} has none", name_of(info.dtype))
      .with_hint("take the step normalize first, as in normalize:percentile:0,100");
}

ArrayPtr converted(const ArrayPtr& source, DType dtype) {
  ArrayInfo info = source->info();
  if (info.dtype == dtype) return source;
  info.may_hold_nan = !Validity(info).all_valid();
  info.dtype = dtype;
  // In float32, valid values near a large no-data value could round to it.
  if (info.no_data && is_float(dtype) && size_of(source->info().dtype) >= size_of(dtype)) {
    std::ranges::replace(info.background, *info.no_data, NAN);
    info.no_data = NAN;
  }
  return recoloured(source, colour::Rescale{}, 0, std::move(info));
}

ArrayPtr of_kernel_type(const ArrayPtr& source) {
  return is_kernel_type(source->info().dtype) ? source : converted(source, DType::f32);
}

ArrayPtr without_mask(const ArrayPtr& source) {
  if (source->info().alpha != Alpha::mask) return source;
  std::vector<int> indices(source->info().colour_channels());
  std::iota(indices.begin(), indices.end(), 0);
  return selected(source, std::move(indices), false);
}

ArrayPtr adjust_contrast(const ArrayPtr& source, double factor, double centre) {
  const int colours = source->info().colour_channels();
  const double pivot = centre * white_of(source->info().dtype);
  return in_place(
      source, colour::Rescale{std::vector(colours, pivot), std::vector(colours, factor), pivot});
}

ArrayPtr adjust_gamma(const ArrayPtr& source, double exponent) {
  require_intensities(source->info());
  require_white(source->info());
  return in_place(source, colour::Gamma{exponent});
}

ArrayPtr adjust_hue(const ArrayPtr& source, double turns) {
  require_rgb(source->info());
  return in_place(source, colour::Hue{turns});
}

ArrayPtr adjust_saturation(const ArrayPtr& source, double factor) {
  require_rgb(source->info());
  Affine map = Affine::scaling({factor, factor, factor});
  for (auto& row : map.rows) {
    for (int c = 0; c < 3; ++c) row[c] += (1 - factor) * colour::kLuma[c];
  }
  return in_place(source, colour::Mix{map});
}

ArrayPtr add_noise(const ArrayPtr& source, double deviation, std::uint64_t seed) {
  require_intensities(source->info());
  require_white(source->info());
  return in_place(source, colour::Noise{seed, deviation * white_of(source->info().dtype)});
}

ArrayPtr select_channels(const ArrayPtr& source, std::vector<int> indices, bool keep_axis) {
  const int count = source->info().visible_channels();
  for (int& index : indices) {
    if (index < -count || index >= count)
      throw UsageError(text("indices {}", index), "the image has channels 0 to {}", count - 1);
    if (index < 0) index += count;
  }
  const int alpha = source->info().colour_channels();
  if (alpha == source->info().channels || std::ranges::count(indices, alpha) > 0)
    return selected(source, std::move(indices), keep_axis);
  indices.push_back(alpha);
  return selected(with_alpha_hidden(source), std::move(indices), keep_axis);
}

ArrayPtr to_grey(const ArrayPtr& source) {
  const ArrayPtr grey =
      source->info().colour_channels() == 1 ? source : adjust_saturation(source, 0);
  ArrayPtr first = select_channels(grey, {0}, false);
  if (grey == source || grey->info().bands.empty()) return first;
  ArrayInfo info = first->info();
  info.edit_band(0).name.clear();
  info.edit_band(0).colour.reset();
  return with_info(first, std::move(info));
}

ArrayPtr argmax_channels(const ArrayPtr& given) {
  const ArrayPtr source = with_alpha_hidden(given);
  const int classes = source->info().visible_channels();
  if (classes == 1)
    throw UsageError("the image has one channel").with_hint("use threshold instead");
  ArrayInfo info = as_labels(source->info(), classes);
  info.class_names = info.channel_names();
  info.channels = 1;
  info.bands.clear();
  info.channel_axis = info.rank == 0;
  return recoloured(source, colour::ArgMax{}, classes, std::move(info));
}

ArrayPtr threshold_above(const ArrayPtr& source, double level) {
  // Kernels compare in float32, which must not round a level up to the next whole number.
  const auto rounded = static_cast<float>(level);
  const bool rounds_up =
      size_of(source->info().dtype) <= 2 && !is_float(source->info().dtype) && rounded > level;
  return thresholded(source,
                     colour::Threshold{rounds_up ? std::nextafter(rounded, -INFINITY) : level});
}

ArrayPtr threshold_above(const ArrayPtr& source, const LazyStatistic<std::vector<double>>& level) {
  return thresholded(source, OpEstimator([level](Job& job) {
                       return [measure = level.open(job)] {
                         return colour::Threshold{measure()->front()};
                       };
                     }));
}

ArrayPtr compared(const ArrayPtr& source, colour::Compare how) {
  // A comparison with the no-data value finds those pixels. NaN compares as it does in NumPy.
  const ArrayInfo& given = source->info();
  const bool finds_no_data = how.value == given.no_data && how.below == how.above;
  const bool marks = (given.no_data || given.alpha == Alpha::mask) && !finds_no_data;
  const ArrayPtr values = marks ? source : without_mask(source);
  ArrayInfo info = as_labels(values->info(), 2);
  if (!marks) {
    info.no_data.reset();
    info.background.clear();
  }
  const int channels = info.channels;
  if (const DType dtype = values->info().dtype; is_float(dtype))
    how.value =
        with_type(dtype, [&]<class T>(T) { return static_cast<double>(saturate<T>(how.value)); });
  return recoloured(values, how, channels, std::move(info));
}

}  // namespace tilewise
