#pragma once

#include "inference/inference.hpp"
#include "objects/detect/detection.hpp"

namespace tilewise::objects {

inline constexpr std::string_view kHeadNames[] = {"yolov5",   "yolov8",       "obb",
                                                  "nms-free", "nms-free-obb", "fastestdet"};

/// Decodes a detector's output for one window.
class Head {
 public:
  /// Takes the kind from the options, or else from the output's shape and Ultralytics' metadata.
  /// `named` is the number of classes that the model names, or 0.
  Head(const ModelFile& model, const OutputGeometry& output, const Extent& window,
       const DetectOptions& options, Index named);

  DetectorHead kind() const { return kind_; }
  Index classes() const { return classes_; }  ///< 0 if the output does not tell.
  Index candidates() const { return candidates_; }
  bool is_oriented() const {
    return kind_ == DetectorHead::obb || kind_ == DetectorHead::nms_free_obb;
  }

  /// Appends the boxes in a part of the output that pass the least score, in the window's pixels.
  /// Fails if the values cannot be this head's.
  void decode(const View& part, std::vector<Detection>& boxes) const;
  /// Suppresses duplicates among all of one window's boxes.
  void finish(std::vector<Detection>& boxes) const;

 private:
  /// One candidate's values.
  struct Values {
    float operator[](Index i) const { return first[i * stride]; }
    const float* first;
    Index stride;
  };

  bool is_nms_free() const {
    return kind_ == DetectorHead::nms_free || kind_ == DetectorHead::nms_free_obb;
  }
  void decode_map(const View& part, std::vector<Detection>& boxes) const;
  Detection decode_row(const Values& row) const;
  /// Returns the best class, and its score.
  std::pair<std::int32_t, float> best_class(const Values& row, Index first) const;
  void require(bool holds, std::string_view what) const;

  std::string model_name_;
  Extent output_;
  Extent window_;
  DetectorHead kind_;
  bool is_transposed_ = false;  // The candidates are the output's columns.
  Index candidates_;
  Index classes_ = 0;
  float least_score_;
  double most_overlap_;
};

}  // namespace tilewise::objects
