#include "transform/colour.hpp"

#include <utility>

#include "core/fail.hpp"
#include "transform/recoloured.hpp"

namespace tilewise {
namespace {

ArrayPtr in_place(const ArrayPtr& source, const Recolour::Op& op) {
  require_intensities(source->info());
  return recoloured(source, op, source->info().colours(), source->info());
}

ArrayInfo as_labels(ArrayInfo info, DType dtype) {
  info.dtype = dtype;
  info.labels = true;
  info.alpha = Alpha::none;
  info.background = {};
  info.icc_profile = {};
  info.class_names = {};
  return info;
}

}  // namespace

void require_intensities(const ArrayInfo& info) {
  if (info.labels) fail(Fault::usage, "this image holds labels, whose values must not change");
}

void require_rgb(const ArrayInfo& info) {
  require_intensities(info);
  if (info.colours() != 3) {
    fail(Fault::usage,
         "this needs red, green and blue, and the image is {} ({}); select three channels, or name "
         "its --axes",
         join(info.shape(), " x "), info.axes());
  }
}

ArrayPtr stretch(const ArrayPtr& source, double factor, double centre) {
  const int colours = source->info().colours();
  const double pivot = centre * white_of(source->info().dtype);
  return in_place(
      source, colour::Rescale{std::vector(colours, pivot), std::vector(colours, factor), pivot});
}

ArrayPtr raise_to(const ArrayPtr& source, double exponent) {
  return in_place(source, colour::Gamma{exponent});
}

ArrayPtr turn_hue(const ArrayPtr& source, double turns) {
  require_rgb(source->info());
  return in_place(source, colour::Hue{turns});
}

ArrayPtr saturate_by(const ArrayPtr& source, double factor) {
  require_rgb(source->info());
  Affine map = Affine::scaling({factor, factor, factor});
  for (auto& row : map.rows) {
    for (int c = 0; c < 3; ++c) row[c] += (1 - factor) * colour::kLuma[c];
  }
  return in_place(source, colour::Mix{map});
}

ArrayPtr add_noise(const ArrayPtr& source, double deviation, std::uint64_t seed) {
  return in_place(source, colour::Noise{seed, deviation * white_of(source->info().dtype)});
}

ArrayPtr select_channels(const ArrayPtr& source, std::vector<int> indices, bool keep_axis) {
  const ArrayInfo& given = source->info();
  ArrayInfo info = given;
  if (given.background.size() > 1) info.background.clear();
  info.channel_names.clear();
  for (int& index : indices) {
    if (index < -given.channels || index >= given.channels)
      fail(Fault::usage, "indices {}: the image has channels 0 to {}", index, given.channels - 1);
    if (index < 0) index += given.channels;
    if (given.background.size() > 1) info.background.push_back(given.background[index]);
    if (!given.channel_names.empty()) info.channel_names.push_back(given.channel_names[index]);
  }
  info.channels = static_cast<int>(indices.size());
  info.channel_axis = keep_axis;
  check_limits(info, "the selection");
  if (info.channels == 1 || indices.back() != given.channels - 1) info.alpha = Alpha::none;
  if (info.colours() != given.colours() || !std::ranges::is_sorted(indices)) info.icc_profile = {};
  if (ArrayPtr fewer = source->only(indices, info)) return fewer;
  return recoloured(source, colour::Select{std::move(indices)}, 0, std::move(info));
}

ArrayPtr to_grey(const ArrayPtr& source) {
  const ArrayPtr grey = source->info().colours() == 1 ? source : saturate_by(source, 0);
  ArrayPtr first = select_channels(grey, {0}, false);
  if (grey == source || grey->info().channel_names.empty()) return first;
  ArrayInfo info = first->info();
  info.channel_names.clear();
  return redescribe(first, std::move(info));
}

ArrayPtr largest_channel(const ArrayPtr& source) {
  const int classes = source->info().channels;
  if (classes == 1) fail(Fault::usage, "the image has one channel; use threshold instead");
  ArrayInfo info =
      as_labels(source->info(), classes <= highest_of(DType::u8) + 1 ? DType::u8 : DType::u16);
  info.channels = 1;
  info.class_names = std::exchange(info.channel_names, {});
  info.channel_axis = info.rank == 0;
  return recoloured(source, colour::Largest{}, classes, std::move(info));
}

ArrayPtr above(const ArrayPtr& source, double level) {
  ArrayInfo info = as_labels(source->info(), DType::u8);
  if (info.channel_names.size() == 1) info.class_names = {"background", info.channel_names.front()};
  return recoloured(source, colour::Above{level}, source->info().channels, std::move(info));
}

}  // namespace tilewise
