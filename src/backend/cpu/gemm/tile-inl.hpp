// The size of a GEMM's tile of rows. Highway compiles this once for each instruction set.

#if defined(TILEWISE_GEMM_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_GEMM_TILE_INL
#undef TILEWISE_GEMM_TILE_INL
#else
#define TILEWISE_GEMM_TILE_INL
#endif

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

/// Two sums for each row must fit in the registers, beside the operands.
inline constexpr Index kTileRows = kVectorRegisters == 32 ? 12 : 6;
/// The floats that one vector of each of a tile's rows takes.
inline constexpr Index kTileVector = kTileRows * kLanes;

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
