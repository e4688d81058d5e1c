# The CUDA back end is built if nvcc and cuDNN are found, and work. Nothing links NVIDIA's libraries:
# they are loaded when --device cuda asks for them.

option(TILEWISE_USE_CUDA "Build the CUDA back end, if a toolkit is found" ON)
set(TILEWISE_CUDA OFF)
include(${CMAKE_CURRENT_LIST_DIR}/CudaProbe.cmake)

# Sets real_nvcc and cublas_major, or `problem`.
function(tilewise_check_toolkit)
  file(REAL_PATH ${NVCC} real_nvcc) # Through a link, it would not find its own headers.
  cmake_path(GET real_nvcc PARENT_PATH cuda_bin)
  set(cuda_roots ${cuda_bin}/.. ${cuda_bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux $ENV{CUDNN_HOME})
  find_path(CUDA_INCLUDE cublas_v2.h HINTS ${cuda_roots} PATH_SUFFIXES include)
  find_path(CUDNN_INCLUDE cudnn_graph.h HINTS ${cuda_roots} PATHS /usr
    PATH_SUFFIXES include include/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
  set(version "")
  if(EXISTS "${CUDA_INCLUDE}/cublas_api.h")
    file(STRINGS ${CUDA_INCLUDE}/cublas_api.h version REGEX "^#define CUBLAS_VER_MAJOR")
  endif()
  string(REGEX MATCH "[0-9]+" cublas_major "${version}")
  if(NOT cublas_major OR NOT EXISTS "${CUDNN_INCLUDE}/cudnn_graph.h")
    set(problem "it has no cuBLAS or no cuDNN 9 beside it. Install them, or set CUDNN_HOME")
  else()
    tilewise_probe_cuda(${real_nvcc})
  endif()
  return(PROPAGATE real_nvcc cublas_major problem)
endfunction()

foreach(place NVCC CUDA_INCLUDE CUDNN_INCLUDE)
  if(NOT EXISTS "${${place}}") # It may have gone since it was found.
    unset(${place} CACHE)
  endif()
endforeach()
find_program(NVCC nvcc HINTS $ENV{CUDA_HOME}/bin $ENV{CUDA_PATH}/bin PATHS /usr/local/cuda/bin)
if(TILEWISE_USE_CUDA AND NVCC)
  tilewise_check_toolkit()
  if(problem STREQUAL "")
    set(TILEWISE_CUDA ON)
  else()
    message(WARNING "--device cuda is left out, and all else is built. ${NVCC}: ${problem}.")
  endif()
endif()
if(NOT TILEWISE_CUDA)
  # These tell ./dev and the tests that there is CUDA.
  unset(CUDA_PROBED CACHE)
  file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/simulator)
  return()
endif()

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
# Compiles kernels into the array tilewise_kernels.
function(tilewise_embed_kernels target source)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  add_custom_command(OUTPUT ${fatbin} DEPENDS ${source} DEPFILE ${fatbin}.d VERBATIM
    COMMAND ${real_nvcc} -ccbin ${CUDA_HOST_COMPILER} ${nvcc_flags}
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
