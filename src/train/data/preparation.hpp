#pragma once

#include "train/data/data_set.hpp"

// The work that precedes training, so that it neither fails nor stalls later.

namespace tilewise {

/// Returns the smallest budget in which each of the data set's jobs can run, under the pipeline's
/// most demanding augmentations. It reads no pixel.
Index min_job_bytes(const DataSet& data);

/// Finds the tissue of every image, and fits its stains and statistics. A forked child inherits
/// the results. Returns the warnings.
std::vector<std::string> prepare(const DataSet& data, const Resources& resources);

}  // namespace tilewise
