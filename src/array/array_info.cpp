#include "array/array_info.hpp"

#include "array/axes.hpp"
#include "base/error.hpp"

namespace tilewise {

std::vector<Index> ArrayInfo::shape() const {
  std::vector<Index> sizes(extent.end() - rank, extent.end());
  if (channel_axis) sizes.push_back(channels);
  return sizes;
}

std::string ArrayInfo::axes() const {
  return std::string(kAxisNames.end() - rank, kAxisNames.end()) + (channel_axis ? "c" : "");
}

Triple ArrayInfo::spacing() const {
  Triple lengths = position.spacing();
  std::fill(lengths.begin(), lengths.end() - rank, 0);
  return lengths;
}

const Band& ArrayInfo::band(int channel) const {
  static const Band plain;
  return channel < std::ssize(bands) ? bands[channel] : plain;
}

Band& ArrayInfo::edit_band(int channel) {
  bands.resize(channels);
  return bands.at(channel);
}

std::vector<std::string> ArrayInfo::channel_names() const {
  std::vector<std::string> names(bands.size());
  std::ranges::transform(bands, names.begin(), &Band::name);
  if (std::ranges::all_of(names, &std::string::empty)) names.clear();
  return names;
}

void ArrayInfo::name_channels(const std::vector<std::string>& names) {
  if (std::ssize(names) < visible_channels() || std::ssize(names) > channels) return;
  for (int c = 0; c < std::ssize(names); ++c) edit_band(c).name = names[c];
}

void check_limits(const ArrayInfo& info, std::string_view subject) {
  auto bytes = static_cast<double>(info.pixel_bytes());
  for (const Index side : info.extent) bytes *= static_cast<double>(side);
  if (std::ranges::min(info.extent) < 1 || info.channels < 1) {
    throw InputError(subject, "the shape {} has no pixels", join(info.shape(), " x "));
  }
  if (std::ranges::max(info.extent) > kMaxDimension || info.channels > kMaxChannels ||
      bytes > kMaxBytes) {
    throw InputError(subject,
                     "the shape {} is past the limits: 2^40 along an axis, {} channels, 2^56 bytes",
                     join(info.shape(), " x "), kMaxChannels);
  }
}

void check_axes(const ArrayInfo& info) {
  if (info.axes_from != AxesFrom::ambiguous) return;
  const std::vector<Index> shape = info.shape();
  const std::string hint = shape.size() == 4 ? ", or with t for time" : "";
  throw UsageError(info.sources.empty() ? "array" : info.sources.front().string(),
                   "the shape ({}) could be {}{}", join(shape, ", "),
                   join(Axes::choices_for(shape), " or "), hint)
      .with_hint("name its axes with {}", option("axes"));
}

}  // namespace tilewise
