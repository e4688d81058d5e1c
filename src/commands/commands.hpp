#pragma once

#include "api/option_table.hpp"
#include "tilewise/image.hpp"
#include "tilewise/model.hpp"

// The lazy results of `transform` and `infer`, for the command line and the server.

namespace tilewise {

/// Returns the transform steps of --step, ready to apply. If a stain normalisation's `target` is a
/// file, that image's stain parameters are estimated now.
std::vector<Step> steps_of(const Settings& settings);

Image transformed(const std::filesystem::path& input, const std::filesystem::path& output,
                  const Settings& settings, const std::vector<Step>& steps);
Image inferred(const Model& model, const std::filesystem::path& input, const Settings& settings,
               const std::vector<Step>& steps);

/// Calibrates the planner's cost model for this machine. Given an image, it calibrates only if that
/// was never done, and times the layers of the networks that compute the image. Returns the number
/// of new layer timings.
std::int64_t tune_machine(const std::optional<Image>& image, const Resources& resources);

/// Calibrates the machine before its first prediction, unless TILEWISE_CALIBRATE is 0. If the
/// budget, the scratch folder or the cache does not allow that, the built-in speed figures stay in
/// use.
void calibrate_once(const Resources& resources);

}  // namespace tilewise
