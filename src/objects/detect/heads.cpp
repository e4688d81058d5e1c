#include "objects/detect/heads.hpp"

#include <numeric>

namespace tilewise::objects {
namespace {

using enum DetectorHead;

// The defaults of Ultralytics, and of FastestDet's author.
constexpr double kUsualScore = 0.25;
constexpr double kUsualIou = 0.7;
constexpr double kFastestDetScore = 0.65;
constexpr double kFastestDetIou = 0.45;

constexpr Index kBoxValues = 4;
constexpr float kScoreSlack = 1e-2F;

// Whether this is `per_cell` times the cells of a feature pyramid, with strides from 4 or 8 up to
// 32 or 64.
bool counts_anchors(Index count, Index per_cell, const Extent& window) {
  const auto cells = [&](Index stride) {
    return per_cell * ceil_div(window[kY], stride) * ceil_div(window[kX], stride);
  };
  const Index usual = cells(8) + cells(16) + cells(32);
  return count == usual || count == usual + cells(4) || count == usual + cells(64);
}

bool is_map(const OutputGeometry& output) { return output.channels > 1; }

DetectorHead guess_head(const ModelFile& model, const OutputGeometry& output,
                        const Extent& window) {
  const auto states = [&](const char* key, std::string_view value) {
    return model.metadata.contains(key) && model.metadata.at(key) == value;
  };
  const auto [one, rows, columns] = output.extent;
  if (is_map(output) && rows > 1) return fastestdet;
  if (counts_anchors(columns, 1, window)) return states("task", "obb") ? obb : yolov8;
  if (counts_anchors(rows, 3, window)) return yolov5;
  const bool is_list = !counts_anchors(rows, 1, window);
  if (is_list && states("task", "obb")) return nms_free_obb;
  if (is_list && (columns == kBoxValues + 2 || states("end2end", "True"))) return nms_free;
  throw UsageError(model.name, "its output of {} x {} does not tell which head it has",
                   is_map(output) ? 1 : rows, columns * output.channels)
      .with_hint("if it is a detector, choose {} from {}", option("head"), join(kHeadNames, ", "));
}

float sigmoid_of(float logit) { return 1 / (1 + std::exp(-logit)); }

}  // namespace

Head::Head(const ModelFile& model, const OutputGeometry& output, const Extent& window,
           const DetectOptions& options, Index named)
    : model_name_(model.name),
      output_(output.extent),
      window_(window),
      kind_(options.head ? *options.head : guess_head(model, output, window)),
      is_transposed_(!is_nms_free() && output_[kX] > output_[kY]),
      candidates_(is_map(output) ? volume(output_) : output_[is_transposed_ ? kX : kY]),
      least_score_(static_cast<float>(
          options.score.value_or(kind_ == fastestdet ? kFastestDetScore : kUsualScore))),
      most_overlap_(options.iou.value_or(kind_ == fastestdet ? kFastestDetIou : kUsualIou)) {
  const Index values = volume(output_) * output.channels / candidates_;
  const Index others = kBoxValues + (kind_ == yolov8 ? 0 : kind_ == nms_free_obb ? 2 : 1);
  require(is_map(output) == (kind_ == fastestdet) && values > others, "its shape");
  if (is_nms_free()) return;
  // Segmentation and pose models have further values after the classes.
  classes_ = named > 0 && kind_ != obb ? std::min(named, values - others) : values - others;
}

void Head::require(bool holds, std::string_view what) const {
  if (holds) return;
  throw UsageError(model_name_, "its output is not that of a {} head, by {}",
                   kHeadNames[static_cast<int>(kind_)], what)
      .with_hint("choose {} from {}", option("head"), join(kHeadNames, ", "));
}

std::pair<std::int32_t, float> Head::best_class(const Values& row, Index first) const {
  std::pair<std::int32_t, float> best = {0, row[first]};
  float least = best.second;
  for (int c = 1; c < classes_; ++c) {
    least = std::min(least, row[first + c]);
    if (row[first + c] > best.second) best = {c, row[first + c]};
  }
  const bool is_outside = least < -kScoreSlack || best.second > 1 + kScoreSlack;
  require(!is_outside, "scores outside 0 to 1");
  return best;
}

Detection Head::decode_row(const Values& row) const {
  Detection box = kind_ == nms_free ? Detection::between(row[0], row[1], row[2], row[3])
                                    : Detection{row[0], row[1], row[2], row[3]};
  if (is_nms_free()) {
    box.score = row[kBoxValues];
    box.label = saturate<std::int32_t>(row[kBoxValues + 1]);
    require(std::isnan(box.score) || (static_cast<float>(box.label) == row[kBoxValues + 1] &&
                                      box.score <= 1 + kScoreSlack),
            "its scores and classes");
  } else if (kind_ != yolov5) {
    std::tie(box.label, box.score) = best_class(row, kBoxValues);
  } else if (row[kBoxValues] > least_score_) {
    std::tie(box.label, box.score) = best_class(row, kBoxValues + 1);
    box.score *= row[kBoxValues];
  }
  if (is_oriented()) box.angle = row[kBoxValues + (is_nms_free() ? 2 : classes_)];
  return box;
}

void Head::decode_map(const View& part, std::vector<Detection>& boxes) const {
  constexpr float kObjectnessPower = 0.6F;
  const Triple window = to_triple(window_);
  const Triple cells = to_triple(output_);
  for_each_row(part.box, [&](Index z, Index y) {
    for (Index x = part.box[kX].begin; x < part.box[kX].end; ++x) {
      const Values cell = {part.at<float>(z, y, x), 1};
      const auto [label, likelihood] = best_class(cell, 1 + kBoxValues);
      const float sum = std::reduce(cell.first + 1 + kBoxValues, cell.first + part.channels);
      require(!(std::abs(sum - 1) > kScoreSlack), "classes that do not add up to 1");
      const float score =
          std::pow(cell[0], kObjectnessPower) * std::pow(likelihood, 1 - kObjectnessPower);
      if (!(score > least_score_)) continue;
      boxes.push_back({(static_cast<double>(x) + std::tanh(cell[1])) * window[kX] / cells[kX],
                       (static_cast<double>(y) + std::tanh(cell[2])) * window[kY] / cells[kY],
                       sigmoid_of(cell[3]) * window[kX], sigmoid_of(cell[4]) * window[kY], 0, score,
                       label});
    }
  });
}

void Head::decode(const View& part, std::vector<Detection>& boxes) const {
  if (kind_ == fastestdet) return decode_map(part, boxes);
  ensure(part.box == Box::of(output_), "a list of boxes comes whole");
  const Index width = output_[kX];
  const auto* const values = reinterpret_cast<const float*>(part.data);
  for (Index i = 0; i < candidates_; ++i) {
    const Detection box =
        decode_row(is_transposed_ ? Values{values + i, width} : Values{values + i * width, 1});
    if (box.score > least_score_) boxes.push_back(box);
  }
}

void Head::finish(std::vector<Detection>& boxes) const {
  std::erase_if(boxes, [](const Detection& box) {
    return box.width <= 0 || box.height <= 0 ||
           !std::isfinite(box.x + box.y + box.area() + box.angle);
  });
  if (!is_nms_free()) suppress(boxes, most_overlap_, is_oriented());
}

}  // namespace tilewise::objects
