#pragma once

#include "api/option_table.hpp"
#include "tilewise/model.hpp"

// The lazy results of `transform` and `infer`, for the command line and the service.

namespace tilewise {

/// Returns the steps of --step, ready to apply. A stain target that names a file is fitted now.
std::vector<Step> steps_of(const Settings& settings);

Image transformed(const std::filesystem::path& input, const Settings& settings,
                  const std::vector<Step>& steps);
Image inferred(const Model& model, const std::filesystem::path& input, const Settings& settings,
               const std::vector<Step>& steps);

}  // namespace tilewise
