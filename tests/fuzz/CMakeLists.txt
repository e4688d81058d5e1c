add_executable(open_fuzzer open_fuzzer.cpp)
target_link_libraries(open_fuzzer PRIVATE tilewise_io)
target_link_options(open_fuzzer PRIVATE -fsanitize=fuzzer)
