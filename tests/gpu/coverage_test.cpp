#include "backend/cuda/kernels/all.hpp"
#include "rig.hpp"

namespace tilewise {
namespace {

// After all tests, if none was left out.
class EveryKernelRan final : public testing::Environment {
  void TearDown() override {
    if (simulator() == nullptr || GTEST_FLAG_GET(filter) != "*") return;
#define TILEWISE_EXPECT_RAN(Name) EXPECT_TRUE(simulator()->launches.contains(#Name)) << #Name;
    TILEWISE_KERNELS(TILEWISE_EXPECT_RAN)
  }
};

const testing::Environment* const kCoverage = testing::AddGlobalTestEnvironment(new EveryKernelRan);

}  // namespace
}  // namespace tilewise
