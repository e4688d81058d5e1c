#pragma once

#include <string>

#include "base/box.hpp"

// What the operating system says about this process. Container limits count.

namespace tilewise {

std::string processor_name();
int available_cores();
Index available_memory();
Index resident_bytes();
Index peak_resident_bytes();

}  // namespace tilewise
