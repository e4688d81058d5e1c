#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/command.hpp"
#include "tilewise/image.hpp"

// What the commands print, as text or as JSON.

namespace tilewise::cli {

/// Returns text such as "2967 x 2220 x 3 uint8".
std::string describe(const Image& image);

// Every rank must call the functions below.

/// The reports of all ranks, reduced: the maximum of each peak, the sum of each counter, and all
/// warnings. Its constructor prints the warnings that rank 0 has not printed.
struct JointReport : Report {
  JointReport(Console& console, ProcessGroup& group, const Report& own);

  /// Returns "Peak memory: ... of ...".
  std::string describe_peak() const;
  /// Returns the JSON keys that all commands' runs have in common.
  nlohmann::ordered_json to_json(const Console& console) const;

  int ranks = 1;
  Index peak_bytes = 0;
};

/// Computes a result that has no spatial axes, and shows its largest values.
void print_scores(Console& console, ProcessGroup& group, const Image& image,
                  const Resources& resources);
void print_run(Console& console, ProcessGroup& group, const std::string& path, const Image& image,
               const Report& own);

void print_detections(Console& console, const std::string& path, const Report& own);

}  // namespace tilewise::cli
