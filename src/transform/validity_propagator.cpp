#include "transform/validity_propagator.hpp"

#include "transform/tile_buffer.hpp"

namespace tilewise {
namespace {

bool mixes_channels(const Recolour::Op& op) {
  using namespace colour;
  return std::holds_alternative<Mix>(op) || std::holds_alternative<Hue>(op) ||
         std::holds_alternative<Restain>(op) || std::holds_alternative<colour::ArgMax>(op);
}

template <class T>
void mark_invalid(const Validity& validity, std::span<const char> are_valid, const View& run) {
  const ValidValues<T> valid(validity, run.channels);
  T* pixel = reinterpret_cast<T*>(run.data);
  for (Index x = 0; x < run.width(); ++x, pixel += run.channels) {
    for (int c = 0; c < valid.colours(); ++c) {
      if (are_valid[x * run.channels + c] == 0) {
        pixel[c] = valid.marker();
      } else {
        valid.avoid_no_data(pixel, c);
      }
    }
  }
}

}  // namespace

ValidityPropagator::ValidityPropagator(const ArrayInfo& from, const ArrayInfo& to,
                                       std::span<const Recolour> steps)
    : from_(from), to_(to), origins_(from.channels) {
  std::iota(origins_.begin(), origins_.end(), 0);
  bool only_selects = true;
  for (const Recolour& step : steps) {
    const auto* select = std::get_if<colour::Select>(&step.op);
    only_selects = only_selects && select != nullptr;
    if (mixes_channels(step.op)) std::ranges::fill(origins_, kWholePixel);
    if (select == nullptr) continue;
    const std::vector<int> before = std::exchange(origins_, {});
    for (const int channel : select->channels) origins_.push_back(before[channel]);
  }
  // An alpha that is kept goes on marking its pixels.
  if (only_selects || (to_.alpha != Alpha::none && !to_.no_data && !to_.by_nan) || to_.all_valid())
    from_ = to_ = {};
}

bool ValidityPropagator::has_work(Device& device, const View& source, const View& out) const {
  return may_hold_invalid(device, from_, source) ||
         (to_.no_data && may_hold_invalid(device, to_, out));
}

void ValidityPropagator::propagate(const View& source, const View& out) const {
  constexpr Index kValuesAtOnce = 4096;
  const Grid runs(out.box, {1, 1, ceil_div(kValuesAtOnce, out.channels)}, out.box.origin());
  std::vector<char> are_valid(kValuesAtOnce + out.channels);
  for (Index i = 0; i < runs.size(); ++i) {
    const View run = out.crop(runs[i]);
    with_type(source.dtype, [&]<class T>(T) {
      const ValidValues<T> valid(from_, source.channels);
      const T* pixel = reinterpret_cast<const T*>(source.crop(run.box).data);
      for (Index x = 0; x < run.width(); ++x, pixel += source.channels) {
        for (int c = 0; c < out.channels; ++c)
          are_valid[x * out.channels + c] = origins_[c] == kWholePixel
                                                ? valid.all_valid(pixel)
                                                : valid.is_valid(pixel, origins_[c]);
      }
    });
    with_type(out.dtype, [&]<class T>(T) { mark_invalid<T>(to_, are_valid, run); });
  }
}

}  // namespace tilewise
