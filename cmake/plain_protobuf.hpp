#pragma once

// Under a sanitizer protobuf's headers lay out its messages anew, and its libraries do not.
#include <absl/base/config.h>
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
