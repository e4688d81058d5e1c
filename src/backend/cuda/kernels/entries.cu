// All that nvcc compiles. It becomes a fatbin, which the host code holds and gives to the driver.

#include "backend/cuda/kernels/all.hpp"

namespace tilewise::cuda {

#define TILEWISE_ENTRY(Name)                                                                    \
  extern "C" __global__ void __launch_bounds__(kBlockThreads, kMinBlocks<kernel::Name>) Name(   \
      const __grid_constant__ IndexRange elements, const __grid_constant__ kernel::Name body) { \
    run_thread(elements, body, blockIdx.x, threadIdx.x);                                        \
  }
TILEWISE_KERNELS(TILEWISE_ENTRY)

}  // namespace tilewise::cuda
