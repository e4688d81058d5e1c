find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
tilewise_layer(cli USES cluster serve LINKS CLI11::CLI11 indicators::indicators nlohmann_json::nlohmann_json)
target_compile_definitions(tilewise_cli PRIVATE TILEWISE_VERSION="${PROJECT_VERSION}")

# These run once, and would take longer to optimise than all of the kernels.
set_source_files_properties(parse.cpp results.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(tilewise main.cpp)
target_link_libraries(tilewise PRIVATE tilewise_cli)
