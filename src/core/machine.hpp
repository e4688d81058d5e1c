#pragma once

#include "core/box.hpp"

// What the operating system says about this process. Container limits count.

namespace tilewise {

int available_cores();
Index available_memory();
Index peak_resident_bytes();

}  // namespace tilewise
