#pragma once

#include "api/state.hpp"

namespace tilewise {

/// `Model::detect`, after a geometry and transform steps. The table may be null, and the path
/// empty.
Report detect(const Model& model, const Image& image, const Settings& settings,
              const std::filesystem::path& path, Table* table);

}  // namespace tilewise
