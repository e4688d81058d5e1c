#pragma once

#include "transform/arguments.hpp"

// The geometric steps of the table, from their arguments.

namespace tilewise::step {

Picture crop(const Arguments& given);
Picture pad(const Arguments& given);
Picture scale(const Arguments& given);
Picture flip(const Arguments& given);
Picture rotate(const Arguments& given);
Picture turn(const Arguments& given);
Picture zoom(const Arguments& given);
Picture shear(const Arguments& given);
Picture shift(const Arguments& given);
Picture affine(const Arguments& given);
Picture elastic(const Arguments& given);

void check_crop(const Values& given);
void check_scale(const Values& given);
void check_flip(const Values& given);
void check_shear(const Values& given);
void check_affine(const Values& given);
void check_elastic(const Values& given);

}  // namespace tilewise::step
