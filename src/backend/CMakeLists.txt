tilewise_layer(backend USES graph image_ops pipeline LINKS hwy::hwy)
if(TILEWISE_CUDA)
  target_link_libraries(tilewise_backend PRIVATE tilewise_cuda_headers)
  target_compile_definitions(tilewise_backend PRIVATE TILEWISE_CUDA)
  tilewise_embed_kernels(tilewise_backend ${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernels/entries.cu)
endif()

# Each algorithm has its own Shape and Variant.
set_source_files_properties(cpu/conv/direct_convolution.cpp cpu/conv/gemm_convolution.cpp
  cpu/conv/planar_convolution.cpp cpu/conv/winograd.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Kernels are built for AVX-512, AVX2, SSE2 and NEON. The other targets would add build time and
# no speed, or have vectors of unknown size.
target_compile_definitions(tilewise_backend PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE|HWY_NEON_BF16)")
