#pragma once

/// Marks a function that a GPU runs too. One that is `constexpr` needs no mark.
#ifdef __CUDACC__
#define TILEWISE_HOST_DEVICE __host__ __device__
#else
#define TILEWISE_HOST_DEVICE
#endif
