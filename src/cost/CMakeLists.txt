tilewise_layer(cost USES platform)
set_source_files_properties(timing_cache.cpp PROPERTIES
  COMPILE_DEFINITIONS TILEWISE_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)
