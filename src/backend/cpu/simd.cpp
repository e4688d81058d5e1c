#include "backend/cpu/simd.hpp"

#include <hwy/targets.h>
#include <strings.h>

#include "core/fail.hpp"

namespace tilewise::cpu {
namespace {

// Asked once, before any target is forced.
const std::vector<int64_t>& usable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_simd_target(std::string_view name) {
  for (const int64_t target : usable_targets()) {
    if (strcasecmp(hwy::TargetName(target), std::string(name).c_str()) == 0) {
      return hwy::SetSupportedTargetsForTest(target);
    }
  }
  fail(Fault::usage, "TILEWISE_SIMD={}: on this processor, choose from {}", name,
       join(simd_targets(), ", "));
}

}  // namespace tilewise::cpu
