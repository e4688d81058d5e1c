#include "api/fingerprint.hpp"

#include "backend/device.hpp"
#include "base/error.hpp"
#include "io/create.hpp"
#include "transform/colour/normalize.hpp"
#include "transform/steps/steps.hpp"

namespace tilewise {
namespace {

// Leaves out what is unset, so that a later option does not change the lines of earlier runs.
class RecipeLine {
 public:
  explicit RecipeLine(std::string start) : text_(std::move(start)) {}

  RecipeLine& add(std::string_view name, const std::string& value) {
    if (!value.empty()) text_ += text(" {}={}", name, value);
    return *this;
  }
  RecipeLine& add(std::string_view name, bool set) {
    return add(name, std::string(set ? "true" : ""));
  }

  template <class T>
  RecipeLine& add(std::string_view name, const std::vector<T>& values) {
    std::vector<std::string> words(values.size());
    std::ranges::transform(values, words.begin(),
                           [](T value) { return exact_text(static_cast<double>(value)); });
    return add(name, join(words));
  }

  template <class T>
  RecipeLine& add(std::string_view name, const std::optional<T>& value) {
    return value ? add(name, std::vector{*value}) : *this;
  }

  const std::string& str() const { return text_; }

 private:
  std::string text_;
};

template <class Enum>
std::string word_for(std::optional<Enum> choice, std::span<const std::string_view> words) {
  return choice ? std::string(words[static_cast<int>(*choice)]) : "";
}

std::optional<std::int64_t> unless_first(std::optional<std::int64_t> index) {
  return index == 0 ? std::nullopt : index;
}

}  // namespace

std::string fingerprint_line(const OpenOptions& options) {
  return RecipeLine("open")
      .add("axes", options.axes)
      .add("source-mpp", options.source_mpp)
      .add("skip-damaged", options.skip_damaged)
      .add("series", unless_first(options.series))
      .add("time", unless_first(options.time))
      .add("channels", join(options.channels))
      .add("raw", options.raw)
      .str();
}

std::string fingerprint_line(const Geometry& geometry) {
  return RecipeLine("geometry")
      .add("level", geometry.level)
      .add("crop", geometry.crop)
      .add("scale", geometry.scale)
      .add("mpp", geometry.mpp)
      .add("flip", geometry.flip)
      .add("rotate", geometry.rotate != 0 ? exact_text(geometry.rotate) : "")
      .add("expand", geometry.expand)
      .add("interp", word_for(geometry.interpolation, kFilters))
      .add("border", word_for(geometry.border, kBorders))
      .add("fill", geometry.fill)
      .add("labels", geometry.labels)
      .str();
}

std::string fingerprint_line(const InferOptions& options) {
  return RecipeLine("network")
      .add("output", options.output)
      .add("normalize", to_text(options.normalize.value_or(Normalization{})))
      .add("mean", options.mean)
      .add("std", options.std)
      .add("sigmoid", options.activation == OutputActivation::sigmoid)
      .add("softmax", options.activation == OutputActivation::softmax)
      .add("argmax", options.argmax)
      .add("threshold", options.threshold)
      .add("window", options.window)
      .add("overlap", options.overlap)
      .add("gaussian", options.blend == Blend::gaussian)
      .add("tissue", options.tissue)
      .add("tta", options.tta)
      .add("planes", options.planes)
      .add("saliency", options.saliency)
      .add("whole", options.whole)
      .add("orientation", options.orientation)
      .add("model-axes", options.model_axes)
      .add("raw-scores", options.activation == OutputActivation::none)
      .add(name_of(options.precision), options.precision != Precision::fp32)
      .str();
}

std::string fingerprint_line(const SaveOptions& options) {
  return RecipeLine("save")
      .add("compression", word_for(options.compression, kCompressionNames))
      .add("quality", options.quality)
      .add("classes", join(options.classes, "\n"))
      .str();
}

}  // namespace tilewise
