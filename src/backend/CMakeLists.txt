find_package(hwy CONFIG REQUIRED)
tilewise_layer(backend USES core LINKS hwy::hwy)

# Kernels are built for AVX-512, AVX2, SSE2 and NEON. The other targets would add build time and
# no speed, or have vectors of unknown size.
target_compile_definitions(tilewise_backend PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_NEON_BF16)")
