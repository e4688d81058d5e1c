#pragma once

#include "train/examples/examples.hpp"

namespace tilewise {

/// Turns the words of all the splits into values, with NaN for a missing one, of which it warns.
/// Returns the names of the classes, if they have any: `classes`, or else the first split's,
/// sorted. Fails if two of those are nearly the same.
std::vector<std::string> encode_labels(std::span<Examples* const> splits,
                                       std::vector<std::string> classes,
                                       std::vector<std::string>& warnings);

}  // namespace tilewise
