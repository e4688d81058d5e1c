#pragma once

#include "train/data_set.hpp"

// What can be settled before training starts, so that it neither fails nor stalls later.

namespace tilewise {

/// The smallest budget in which each of the data set's jobs can run, under the pipeline's most
/// demanding draws. It reads no pixel.
Index least_job_bytes(const DataSet& data);

/// Finds the tissue of every image, and fits its stains and statistics. A forked child inherits
/// the results. Returns the warnings.
std::vector<std::string> prepare(const DataSet& data, const Resources& resources);

}  // namespace tilewise
