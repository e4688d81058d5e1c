# The CUDA back end is built if nvcc and cuDNN are found. Nothing links NVIDIA's libraries: they are
# loaded when --device cuda asks for them.

option(TILEWISE_USE_CUDA "Build the CUDA back end, if a toolkit is found" ON)
set(TILEWISE_CUDA OFF)
find_program(NVCC nvcc HINTS $ENV{CUDA_HOME}/bin $ENV{CUDA_PATH}/bin PATHS /usr/local/cuda/bin)
if(NOT TILEWISE_USE_CUDA OR NOT NVCC)
  return()
endif()
file(REAL_PATH ${NVCC} real_nvcc) # Through a link, it would not find its own headers.
cmake_path(GET real_nvcc PARENT_PATH cuda_bin)
set(cuda_roots ${cuda_bin}/.. ${cuda_bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux $ENV{CUDNN_HOME})
find_path(CUDA_INCLUDE cublas_v2.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(CUDNN_INCLUDE cudnn_graph.h HINTS ${cuda_roots} PATHS /usr
  PATH_SUFFIXES include include/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
if(NOT CUDA_INCLUDE OR NOT CUDNN_INCLUDE)
  message(WARNING "${NVCC} has no cuBLAS or no cuDNN 9 beside it, so --device cuda is left out")
  return()
endif()
set(TILEWISE_CUDA ON)

file(STRINGS ${CUDA_INCLUDE}/cublas_api.h cublas_major REGEX "^#define CUBLAS_VER_MAJOR")
string(REGEX MATCH "[0-9]+" cublas_major ${cublas_major})
set(TILEWISE_CUBLAS libcublas.so.${cublas_major})
set(TILEWISE_CUDNN libcudnn.so.9)
set(TILEWISE_NCCL libnccl.so.2)

add_library(tilewise_cuda_headers INTERFACE)
# Last, as cuDNN may lie among the system's headers, which are not this compiler's.
target_compile_options(tilewise_cuda_headers INTERFACE -idirafter${CUDA_INCLUDE} -idirafter${CUDNN_INCLUDE})
target_compile_definitions(tilewise_cuda_headers INTERFACE
  TILEWISE_CUBLAS_LIBRARY="${CUDA_INCLUDE}/../lib/${TILEWISE_CUBLAS}"
  TILEWISE_NCCL_LIBRARY="${CUDA_INCLUDE}/../lib/${TILEWISE_NCCL}"
  TILEWISE_CUDNN_LIBRARY="${CUDNN_INCLUDE}/../lib/${TILEWISE_CUDNN}")

# tilewise_embed_kernels(TARGET SOURCE)
#
# Compiles kernels for A100 and H100, and as PTX for later GPUs, into the array tilewise_kernels.
# As on the CPU, only multiplies and adds that the source fuses are fused.
function(tilewise_embed_kernels target source)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  add_custom_command(OUTPUT ${fatbin} DEPENDS ${source} DEPFILE ${fatbin}.d VERBATIM
    COMMAND ${real_nvcc} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -fatbin -fmad=false
      --expt-relaxed-constexpr -Werror all-warnings -D_GLIBCXX_NO_ASSERTIONS
      -gencode arch=compute_80,code=[sm_80,sm_90,compute_80]
      -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
      -MD -MF ${fatbin}.d -o ${fatbin} ${source})
  set(holder ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp)
  file(CONFIGURE OUTPUT ${holder} CONTENT [[
asm(".section .rodata; .balign 64; .globl tilewise_kernels; .hidden tilewise_kernels;"
    "tilewise_kernels: .incbin \"@fatbin@\"; .previous");
]] @ONLY)
  # ccache cannot see into the fatbin, and does not keep a file that includes one.
  set_source_files_properties(${holder} PROPERTIES OBJECT_DEPENDS ${fatbin} SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE ${holder})
endfunction()
