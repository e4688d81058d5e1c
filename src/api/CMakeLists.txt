find_package(nlohmann_json CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
tilewise_layer(api USES objects
  LINKS nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp OpenSSL::Crypto)
tilewise_load_later(api zip)
add_library(tilewise::tilewise ALIAS tilewise_api)

# These run once, and would take long to optimise.
set_source_files_properties(info.cpp plan/estimate.cpp
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
