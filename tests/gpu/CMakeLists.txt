find_package(GTest CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(gpu_check ${sources})
tilewise_join_folders(gpu_check)
target_link_libraries(gpu_check PRIVATE tilewise_train tilewise_cudnn tilewise_cuda_headers GTest::gtest_main)
target_compile_options(gpu_check PRIVATE -O0)

if(CUDA_SIMULATOR_PROBLEM)
  message(WARNING "The simulated GPU is left out. ${NVCC}: ${CUDA_SIMULATOR_PROBLEM}.")
  file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/simulator)
  return()
endif()

# One library stands in for all four of NVIDIA's, for a program that has build/simulator on its
# LD_LIBRARY_PATH.
file(GLOB sources CONFIGURE_DEPENDS simulator/*.cpp)
add_library(simulated_gpu SHARED ${sources})
tilewise_join_folders(simulated_gpu)
target_include_directories(simulated_gpu PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(simulated_gpu PRIVATE TILEWISE_SIMULATED)
# In every build, kernels trap on undefined behaviour. The simulator checks their accesses itself.
target_compile_options(simulated_gpu PRIVATE -O1 -fsanitize=undefined,float-cast-overflow -fsanitize-trap=all)
target_link_libraries(simulated_gpu PRIVATE tilewise_cuda_headers)
set(folder ${PROJECT_BINARY_DIR}/simulator)
set_target_properties(simulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
file(MAKE_DIRECTORY ${folder})
foreach(name libcuda.so.1 ${TILEWISE_CUDNN} ${TILEWISE_CUBLAS} ${TILEWISE_NCCL})
  file(CREATE_LINK libsimulated_gpu.so ${folder}/${name} SYMBOLIC)
endforeach()

add_executable(simulated_example ${PROJECT_SOURCE_DIR}/examples/micro_batches.cpp)
target_link_libraries(simulated_example PRIVATE tilewise::cudnn tilewise_cuda_headers simulated_gpu)
