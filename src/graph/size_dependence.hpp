#pragma once

#include "graph/graph.hpp"

namespace tilewise {

/// Names what makes a network's values depend on its input's size, so that one which was trained on
/// patches must see patches. It is empty if nothing does. Squeeze-and-excitation does not count, as
/// it showed no loss on whole images.
std::string_view size_dependence_of(const Graph& graph);

}  // namespace tilewise
