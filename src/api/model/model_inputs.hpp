#pragma once

#include "api/state.hpp"

// Fits images to the inputs of a model. Each function takes the index of an input.

namespace tilewise {

/// If an image's file does not name its axes, picks the axis order that fits the model's input. If
/// no order fits, or several do, it returns the image unchanged.
Image with_axes_for(const ModelFile& model, size_t input, const Image& image,
                    const InferOptions& options);

/// Fails with a hint if the image's time points would fit the model as channels. NIfTI's fourth
/// axis is time, yet many data sets keep their modalities there.
void check_time_is_not_channels(const ModelFile& model, size_t input, const ArrayInfo& info);

/// Makes the alpha channel a validity mask, if the model takes no such channel.
LazyImage with_alpha_for(const ModelFile& model, size_t input, const LazyImage& lazy_image,
                         const InferOptions& options);

/// Returns `other`, a further input of the model, resampled onto the pixel grid of `image`.
Image matched_input(const Image& other, const ArrayInfo& image, const std::string& name);

}  // namespace tilewise
