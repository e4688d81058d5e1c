#pragma once

#include "transform/steps/pipeline.hpp"

namespace tilewise {

/// Reads TOML. Errors give `name` and the line.
Pipeline parse_pipeline(std::string_view toml, std::string_view name);
Pipeline read_pipeline(const std::filesystem::path& path);

/// TOML from which `parse_pipeline` makes a pipeline with the same draws.
std::string to_toml(const Pipeline& pipeline);

}  // namespace tilewise
