#include <charconv>

#include "base/error.hpp"
#include "io/report/reports.hpp"
#include "io/text/csv.hpp"
#include "io/text/json.hpp"
#include "pipeline/job.hpp"

namespace tilewise {
namespace {

constexpr int kScoresVersion = 1;
constexpr Index kBytesPerValue = 128;

using Formatter = std::string (*)(const ArrayInfo&, std::span<const float>);

class ScoreSink final : public Sink {
 public:
  ScoreSink(Job& job, const ArrayInfo& info, const File& file, Formatter format)
      : info_(info), file_(file), format_(format) {
    job.budget().reserve(info.channels * kBytesPerValue);
  }

  Layout layout() const override { return {}; }

  void write(const View& pixels) override {
    std::vector<float> values(info_.channels);
    convert_pixels(pixels, View::dense(values.data(), DType::f32, info_.channels, pixels.box));
    const std::string content = format_(info_, values);
    file_.write(0, std::as_bytes(std::span(content)));
  }

 private:
  const ArrayInfo& info_;
  const File& file_;
  Formatter format_;
};

std::string as_json(const ArrayInfo& info, std::span<const float> values) {
  std::vector<std::string> numbers(values.size());
  std::vector<std::string> names(values.size());
  for (int c = 0; c < info.channels; ++c) {
    numbers[c] = std::isfinite(values[c]) ? digits_of_score(values[c]) : "null";
    names[c] = name_of_score(info, c, values[c]);
  }
  if (std::ranges::all_of(names, &std::string::empty)) names.clear();
  return text(R"({{"version": {}, "values": [{}], "names": {}}})", kScoresVersion,
              join(numbers, ", "), to_text(Json(names))) +
         '\n';
}

std::string as_csv(const ArrayInfo& info, std::span<const float> values) {
  std::string lines = "channel,name,value\n";
  for (int c = 0; c < info.channels; ++c)
    lines += text("{},{},{}\n", c, csv_field(name_of_score(info, c, values[c])),
                  digits_of_score(values[c]));
  return lines;
}

}  // namespace

std::string name_of_score(const ArrayInfo& info, int channel, float value) {
  if (info.labels && info.channels == 1) {
    const auto label = static_cast<size_t>(value);
    return label < info.class_names.size() ? info.class_names[label] : "";
  }
  return info.band(channel).name;
}

std::string digits_of_score(float value) {
  if (std::isnan(value)) return "nan";  // to_chars could write "-nan".
  std::array<char, 32> digits{};
  return {digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

std::unique_ptr<Sink> make_json_sink(Job& job, const ArrayInfo& info, const File& file,
                                     const SaveOptions& /*options*/) {
  return std::make_unique<ScoreSink>(job, info, file, as_json);
}

std::unique_ptr<Sink> make_csv_sink(Job& job, const ArrayInfo& info, const File& file,
                                    const SaveOptions& /*options*/) {
  return std::make_unique<ScoreSink>(job, info, file, as_csv);
}

}  // namespace tilewise
