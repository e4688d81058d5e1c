#include "objects/foreground.hpp"

#include <numeric>

#include "array/validity.hpp"
#include "base/error.hpp"

namespace tilewise::objects {
namespace {

using Kind = ForegroundRule::Kind;

// A run, its class, and that class's entry in a hash table.
constexpr Index kBytesPerRun = 56;
// Resampling and float16 take probabilities a little past their range.
constexpr float kProbabilitySlack = 0.02F;

template <class T>
Index as_label(T value) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, std::uint64_t>) {
    return value;
  } else {
    const auto wide = static_cast<double>(value);
    if (wide == std::floor(wide) && std::abs(wide) < 0x1p63) return static_cast<Index>(value);
    throw UsageError("the value {} is no label", wide)
        .with_hint("give whole numbers below 2^63, or a threshold");
  }
}

// Sets the classes of a row's invalid pixels to 0.
template <class Class>
void clear_invalid(const ArrayInfo& info, const View& row, int channel, Class* classes) {
  with_type(row.dtype, [&]<class T>(T) {
    const ValidValues<T> valid(Validity(info), row.channels);
    const T* pixel = reinterpret_cast<const T*>(row.data);
    for (Index x = 0; x < row.width(); ++x, pixel += row.channels) {
      if (!valid.is_valid(pixel, channel)) classes[x] = 0;
    }
  });
}

// In intensities, and near the edges in a mask that was saved as a JPEG, most values differ from
// both of their neighbours.
void check_classes(const ForegroundTile& content) {
  constexpr Index kFewClasses = 16;
  if (std::ssize(content.labels) <= kFewClasses ||
      2 * std::ranges::count(content.runs, 1, &Run::length) <= std::ssize(content.runs))
    return;
  throw UsageError(option("objects"), "the values look like intensities, and not like classes")
      .with_hint("give threshold=T, or make a mask by {}, or add {} if they are classes",
                 option("step", "threshold:otsu"), option("labels"));
}

}  // namespace

void ForegroundTile::clear() {
  runs.clear();
  labels.clear();
  values.clear();
  items.clear();
}

std::uint16_t ForegroundTile::item_of(Index label) {
  const auto [entry, is_new] = items.try_emplace(label, labels.size());
  if (is_new) labels.push_back(label);
  return entry->second;
}

Tiling Foreground::tiling_of(const ArrayInfo& fields) {
  return {fields.extent, fields.rank, kMiB / (fields.channels * Index{sizeof(float)})};
}

Sink::Layout Foreground::layout_of(const ArrayInfo& fields) {
  return {.tile = tiling_of(fields).tile(), .whole_tiles = true};
}

Foreground::Foreground(Job& job, const ArrayInfo& fields, const ForegroundRule& rule)
    : fields_(fields),
      rule_(rule),
      tiling_(tiling_of(fields)),
      store_(job, fields.box().volume() * (1 + rule.stored()) * Index{sizeof(float)}),
      runs_(job, store_, tiling_.size()),
      labels_(job, store_, tiling_.size()),
      values_(job, store_, tiling_.size()),
      are_probabilities_(rule.kind != Kind::values && is_float(fields.dtype)) {
  const Index values = 2 * rule.stored() * Index{sizeof(float)};  // A vector doubles as it grows.
  job.budget().reserve(job.threads() * tiling_.tile_pixels() *
                       (values + (rule.kind == Kind::values ? kBytesPerRun : Index{sizeof(Run)})));
}

void Foreground::start() {
  runs_.start();
  labels_.start();
  values_.start();
}

void Foreground::write(const View& pixels) {
  const auto content = buffers_.acquire();
  content->clear();
  const Box inner = intersect(pixels.box, tiling_.grown(tiling_.image(), -rule_.margin));
  for_each_row(inner, [&](Index z, Index y) {
    const View row = pixels.crop({{{{z, z + 1}, {y, y + 1}, inner[kX]}}});
    const Packed first = pack(row.box.shifted(pixels.box.origin(), -1).origin());
    rule_.kind == Kind::values ? add_classes(row, first, *content)
                               : add_scores(row, first, *content);
  });
  if (rule_.may_be_intensities) check_classes(*content);
  float largest = 0;
  for (size_t i = 0; i < content->values.size() && !rule_.extras.empty(); i += rule_.stored()) {
    for (const float value : std::span(content->values).subspan(i + 1, rule_.extras.size()))
      largest = std::max(largest, value);
  }
  tiling_.for_each_in(pixels.box, [&](Index tile) { put(tile, *content); });
  const std::lock_guard lock(mutex_);
  largest_extra_ = std::max(largest_extra_, largest);
}

void Foreground::add_classes(const View& row, Packed first, ForegroundTile& content) const {
  const auto add = [&](Index x, Index length, auto value) {
    const Index label = as_label(value);
    if (counts(label)) content.add(first + static_cast<Packed>(x), length, label);
  };
  with_type(row.dtype, [&]<class T>(T) {
    const T* const pixels = reinterpret_cast<const T*>(row.data);
    if (row.channels == 1 && Validity(fields_).all_valid())
      return encode_row(pixels, row.width(), add);
    std::array<T, kPitch> values{};
    for (Index x = 0; x < row.width(); ++x) values[x] = pixels[x * row.channels + rule_.channel];
    clear_invalid(fields_, row, rule_.channel, values.data());
    encode_row(values.data(), row.width(), add);
  });
}

void Foreground::add_scores(const View& row, Packed first, ForegroundTile& content) {
  const auto width = static_cast<size_t>(row.width());
  std::vector<float> converted(row.dtype == DType::f32 ? 0 : width * row.channels);
  if (!converted.empty())
    convert_pixels(row, View::dense(converted.data(), DType::f32, row.channels, row.box));
  float* const scores = converted.empty() ? reinterpret_cast<float*>(row.data) : converted.data();
  std::array<int, kPitch / 4> classes{};
  std::array<float, kPitch / 4> tested{};
  if (Validity(fields_).has_markers()) {  // The rules take NaN for background.
    std::ranges::fill(classes, 1);
    clear_invalid(fields_, row, rule_.channel, classes.data());
    for (size_t x = 0; x < width; ++x) {
      if (classes[x] == 0) std::fill_n(scores + x * row.channels, row.channels, NAN);
    }
  }
  classify({scores, width * row.channels}, std::span(classes).first(width), tested);
  encode_row(classes.data(), row.width(), [&](Index begin, Index length, int label) {
    if (!counts(label)) return;
    content.add(first + static_cast<Packed>(begin), length, label);
    content.values.resize(content.values.size() + length * rule_.stored());
    auto value = content.values.end() - length * rule_.stored();
    for (Index x = begin; x < begin + length; ++x) {
      *value++ = tested[x];
      for (const int c : rule_.extras) *value++ = scores[x * row.channels + c];
    }
  });
}

void Foreground::classify(std::span<const float> scores, std::span<int> classes,
                          std::span<float> tested) {
  const float* pixel = scores.data();
  for (size_t x = 0; x < classes.size(); ++x, pixel += fields_.channels) {
    if (rule_.kind == Kind::argmax) {
      const float* const largest = std::max_element(pixel, pixel + fields_.colour_channels());
      tested[x] = *largest;
      classes[x] = static_cast<int>(largest - pixel);
    } else {
      tested[x] = rule_.kind == Kind::above ? pixel[rule_.channel] : 1 - pixel[rule_.channel];
      classes[x] = tested[x] > rule_.threshold ? class_of(pixel) : 0;
    }
    if (rule_.kind == Kind::argmax || std::abs(tested[x] - 0.5F) > 0.5F + kProbabilitySlack)
      check_probabilities(pixel, tested[x]);
  }
}

int Foreground::class_of(const float* pixel) const {
  if (rule_.skips_zeros && std::count(pixel, pixel + fields_.channels, 0.0F) == fields_.channels)
    return 0;
  if (rule_.class_channels.empty()) return 1;
  const auto largest =
      std::ranges::max_element(rule_.class_channels, {}, [&](int c) { return pixel[c]; });
  return 1 + static_cast<int>(largest - rule_.class_channels.begin());
}

void Foreground::check_probabilities(const float* pixel, float tested) {
  if (rule_.kind == Kind::argmax) {
    const float sum = std::reduce(pixel, pixel + fields_.colour_channels());
    const bool is_off = std::abs(sum - 1) > kProbabilitySlack || tested > 1 + kProbabilitySlack;
    if (sum == 0 || !is_off) return;  // --tissue leaves 0 in all channels.
    throw UsageError(option("objects"), "the {} channels do not add up to 1, as classes would",
                     fields_.colour_channels())
        .with_hint("add {} if they are classes, or choose one with channel=N", option("argmax"));
  }
  if (rule_.needs_probabilities) {
    throw UsageError(option("objects"), "the value {} is no probability", tested)
        .with_hint("add {} if the values are logits, or give threshold=T",
                   option("activation", "sigmoid"));
  }
  if (are_probabilities_) are_probabilities_ = false;
}

bool Foreground::is_empty(const Box& box) const {
  Index runs = 0;
  tiling_.for_each_in(box, [&](Index tile) { runs += runs_.size_of(tile); });
  return runs == 0;
}

void Foreground::get(Index tile, ForegroundTile& content) const {
  runs_.get(tile, content.runs);
  labels_.get(tile, content.labels);
  values_.get(tile, content.values);
}

void Foreground::put(Index tile, const ForegroundTile& content) {
  runs_.put(tile, content.runs);
  labels_.put(tile, content.labels);
  values_.put(tile, content.values);
}

void Foreground::for_each_segment(const Box& box,
                                  const std::function<void(const Segment&)>& visit) const {
  const auto content = buffers_.acquire();
  tiling_.for_each_in(box, [&](Index tile) {
    get(tile, *content);
    for_each_run_in(
        content->runs, tiling_[tile].origin(), box,
        [&](const Run& run, const Point& first, Index length, Index skipped) {
          const Index value = skipped * rule_.stored();
          visit({first, length, content->labels[run.item], content->values.data() + value,
                 values_.offset_of(tile) + value * Index{sizeof(float)}});
        });
  });
}

std::int32_t as_class(Index label) {
  if (std::abs(label) > INT32_MAX)
    throw UsageError(option("objects"), "the label {} is past the limit of 2^31", label)
        .with_hint("number the labels from 1, or only measure them with {}", option("table"));
  return static_cast<std::int32_t>(label);
}

}  // namespace tilewise::objects
