find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)
tilewise_layer(core LINKS ${CMAKE_DL_LIBS} Iconv::Iconv Threads::Threads)
set_source_files_properties(timings.cpp PROPERTIES
  COMPILE_DEFINITIONS TILEWISE_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)
