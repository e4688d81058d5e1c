// The functions of `Activation`, on vectors. Highway compiles this once for each instruction set.

#if defined(TILEWISE_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWISE_ACTIVATIONS_INL
#undef TILEWISE_ACTIVATIONS_INL
#else
#define TILEWISE_ACTIVATIONS_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "backend/cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {

#include "backend/common/simd/activations-inl.hpp"

}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
