#pragma once

#include "transform/steps/arguments.hpp"

// The geometric steps of the table, from their arguments.

namespace tilewise::step {

LazyImage crop(const StepArguments& given);
LazyImage pad(const StepArguments& given);
LazyImage scale(const StepArguments& given);
LazyImage flip(const StepArguments& given);
LazyImage rotate(const StepArguments& given);
LazyImage turn(const StepArguments& given);
LazyImage zoom(const StepArguments& given);
LazyImage shear(const StepArguments& given);
LazyImage shift(const StepArguments& given);
LazyImage affine(const StepArguments& given);
LazyImage elastic(const StepArguments& given);

void check_crop(const StepValues& given);
void check_scale(const StepValues& given);
void check_flip(const StepValues& given);
void check_shear(const StepValues& given);
void check_affine(const StepValues& given);
void check_elastic(const StepValues& given);

}  // namespace tilewise::step
