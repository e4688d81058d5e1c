cmake_minimum_required(VERSION 3.28)
project(tilewise VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Results are bit-identical on every processor only if the compiler fuses no multiply and add
# that the source keeps apart.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# These let plain loops become vector code. Neither needs a library.
add_compile_options(-fno-math-errno -fopenmp-simd)
add_link_options(LINKER:--as-needed)

find_package(hwy CONFIG QUIET)
if(NOT hwy_FOUND)
  message(FATAL_ERROR "The libraries of environment.yml are missing. This gets them, builds and "
    "installs: ./dev install PREFIX")
endif()

include(cmake/Cuda.cmake)
include(cmake/Layer.cmake)
foreach(layer base platform threads memory cost distributed array pipeline graph image_ops
    backend io transform model plan runtime inference objects api train commands cluster serve cli)
  add_subdirectory(src/${layer})
endforeach()
if(TILEWISE_CUDA)
  add_subdirectory(src/cudnn)
endif()

if(NOT SKBUILD AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  include(cmake/Install.cmake)
endif()

option(TILEWISE_PYTHON "Build the Python package" OFF)
if(TILEWISE_PYTHON)
  add_subdirectory(python)
endif()

option(TILEWISE_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
if(TILEWISE_TESTS)
  add_subdirectory(tests/hooks)
  add_subdirectory(tests/unit)
  add_subdirectory(tests/stress)
  add_subdirectory(bench)
  if(TILEWISE_CUDA)
    add_subdirectory(tests/gpu)
  endif()
endif()

option(TILEWISE_FUZZ "Build the fuzzer" OFF)
if(TILEWISE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
