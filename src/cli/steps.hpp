#pragma once

#include "api/option_table.hpp"
#include "tilewise/image.hpp"

namespace tilewise::cli {

/// The steps and their arguments, for --help.
std::string describe_steps();

/// Gives a geometric step the --interp, --border and --fill that it does not state itself.
void inherit_sampling(Step& step, const Geometry& geometry);

/// Those of --step, ready to apply. A stain target that names a file is fitted now.
std::vector<Step> steps_of(const Settings& settings);

/// The image, knowing that no output may replace the pipeline's file or a stain target either.
Image guarding_inputs(const Image& image, const Settings& settings);

}  // namespace tilewise::cli
