# Finds out whether a CUDA toolkit can build the back end, by compiling it once. Nothing here may
# fail, whatever the toolkit's version or state.

# Kernels are for A100 and H100, and PTX for later GPUs. As on the CPU, only multiplies and adds that
# the source fuses are fused.
set(nvcc_flags -std=c++20 -fatbin -fmad=false --expt-relaxed-constexpr -D_GLIBCXX_NO_ASSERTIONS
  -gencode arch=compute_80,code=[sm_80,sm_90,compute_80]
  -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include)
set(probe_folder ${PROJECT_BINARY_DIR}/cuda-probe)

# Sets `problem` to the command's first error, or to nothing if it has worked.
function(tilewise_try_command)
  execute_process(COMMAND ${ARGN} TIMEOUT 600 INPUT_FILE /dev/null
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  list(JOIN ARGN " " line)
  file(APPEND ${probe_folder}/log.txt "${line}\n${output}\nstatus: ${status}\n\n")
  string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" problem "${output}")
  if(status STREQUAL "0")
    set(problem "")
  elseif(problem STREQUAL "")
    set(problem "status ${status}")
  endif()
  return(PROPAGATE problem)
endfunction()

# nvcc refuses host compilers that are newer than it is. It only preprocesses the kernels with one,
# so any other on the machine will do. Sets `host_compiler`, or `problem`.
function(tilewise_probe_kernels nvcc)
  cmake_path(GET nvcc PARENT_PATH beside)
  set(compilers $ENV{CUDAHOSTCXX} $ENV{NVCC_CCBIN} ${CMAKE_CXX_COMPILER})
  string(REPLACE ":" ";" folders "${beside}:$ENV{PATH}")
  foreach(folder ${folders})
    file(GLOB found ${folder}/g++ ${folder}/g++-[0-9]* ${folder}/*-conda-linux-gnu-g++ ${folder}/clang++)
    list(REVERSE found)
    list(APPEND compilers ${found})
  endforeach()
  set(tried "")
  set(first "")
  set(fatbin ${probe_folder}/kernels.fatbin)
  foreach(compiler ${compilers})
    file(REAL_PATH ${compiler} real)
    if(real IN_LIST tried)
      continue()
    endif()
    list(APPEND tried ${real})
    file(REMOVE ${fatbin})
    tilewise_try_command(${nvcc} -ccbin ${compiler} ${nvcc_flags} -o ${fatbin}
      ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels/entries.cu)
    if(problem STREQUAL "" AND EXISTS ${fatbin})
      set(host_compiler ${compiler})
      return(PROPAGATE host_compiler problem)
    elseif(first STREQUAL "")
      set(first "${problem}")
    endif()
  endforeach()
  set(problem "it compiles the kernels with no host compiler here (${first}). Repair it, or name a \
compiler that it supports in CUDAHOSTCXX")
  return(PROPAGATE problem)
endfunction()

# Parses code that includes NVIDIA's headers: the files that the patterns match. Sets `problem`.
function(tilewise_probe_headers definition)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources ${patterns})
  list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"\n")
  file(WRITE ${probe_folder}/host.cpp ${sources})
  tilewise_try_command(${CMAKE_CXX_COMPILER} ${flags} -std=c++20 -fsyntax-only -w -D${definition}
    -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
    -idirafter${CUDA_INCLUDE} -idirafter${CUDNN_INCLUDE}
    -DTILEWISE_CUBLAS_LIBRARY="" -DTILEWISE_CUDNN_LIBRARY="" -DTILEWISE_NCCL_LIBRARY=""
    ${probe_folder}/host.cpp)
  if(NOT problem STREQUAL "")
    set(problem "its headers do not compile (${problem}). Install CUDA 12 or later, with cuDNN 9")
  endif()
  return(PROPAGATE problem)
endfunction()

# Sets CUDA_HOST_COMPILER, or says in `problem` why the toolkit cannot be used. A success is kept
# until the toolkit or a compiler changes.
function(tilewise_probe_cuda nvcc)
  set(parts ${nvcc} ${CUDA_INCLUDE}/cuda.h ${CUDA_INCLUDE}/cublas_api.h ${CUDNN_INCLUDE}/cudnn_graph.h)
  set(state "${CMAKE_CXX_COMPILER} $ENV{CUDAHOSTCXX}")
  foreach(part ${parts})
    file(TIMESTAMP ${part} date)
    string(APPEND state " ${part} ${date}")
  endforeach()
  set(problem "")
  if(NOT state STREQUAL "${CUDA_PROBED}" OR NOT EXISTS "${CUDA_HOST_COMPILER}")
    file(WRITE ${probe_folder}/log.txt "")
    tilewise_probe_kernels(${nvcc})
    if(problem STREQUAL "")
      tilewise_probe_headers(TILEWISE_CUDA src/backend/cuda/*.cpp src/cudnn/*.cpp)
    endif()
    if(NOT problem STREQUAL "")
      string(APPEND problem ". ${probe_folder}/log.txt has the details")
      return(PROPAGATE problem)
    endif()
    # The simulator defines NVIDIA's functions, so it needs their exact signatures.
    tilewise_probe_headers(TILEWISE_SIMULATED tests/gpu/simulator/*.cpp)
    set(CUDA_SIMULATOR_PROBLEM "${problem}" CACHE INTERNAL "Why the simulator cannot be built")
    set(problem "")
    set(CUDA_PROBED "${state}" CACHE INTERNAL "The toolkit that has passed the probe")
    set(CUDA_HOST_COMPILER ${host_compiler} CACHE INTERNAL "The compiler that nvcc preprocesses with")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts} ${CUDA_HOST_COMPILER})
  return(PROPAGATE problem)
endfunction()
