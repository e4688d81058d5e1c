#include "backend/cuda/libraries/driver.hpp"

std::string describe(CUresult status) {
  const char* words = nullptr;
  tilewise::cuda::driver().cuGetErrorString.unchecked(status, &words);
  return words != nullptr ? words : tilewise::text("error {}", static_cast<int>(status));
}

namespace tilewise::cuda {

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

}  // namespace tilewise::cuda
