#pragma once

#include "pipeline/run.hpp"
#include "train/examples/examples.hpp"

// Inspects segmentation masks for their classes, before the loss is chosen.

namespace tilewise {

/// Plans a job that gives `visit` each tile of a mask as float32, on several threads at once.
JobPlanner scan_job(const LazyImage& mask, const std::function<void(const View&)>& visit);

void for_each_value(const View& tile, auto visit) {
  for_each_row(tile.box, [&](Index z, Index y) {
    for (const float value : std::span(tile.row<float>(z, y), tile.width() * tile.channels))
      visit(value);
  });
}

/// Makes `examples.mask` fail for a mask whose no-data value is 0, unless the loss's `ignore` tells
/// whether its zeros are background or were not labelled.
void check_zero_no_data(Examples& examples, const LossConfig& loss);

/// Returns the class names in the masks' metadata, without the last if the loss ignores it. Fails
/// if two masks disagree.
std::vector<std::string> class_names_of_masks(std::span<Examples* const> splits,
                                              const LossConfig& loss);

/// Returns the valid values of all masks, with the first example that has each, or nothing as soon
/// as one is not a whole number. Values past the limit on classes are left out.
std::optional<std::map<double, Index>> whole_numbers_in_masks(const Examples& examples,
                                                              const Resources& resources);

/// Marks the targets as classes, and rounds the masks that are stored with a scale factor, as NIfTI
/// allows.
void take_masks_as_classes(Examples& examples);

}  // namespace tilewise
