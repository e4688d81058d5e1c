find_package(TIFF 4.7 MODULE REQUIRED)
find_package(PNG MODULE REQUIRED)
find_package(ZLIB MODULE REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(OpenJPEG CONFIG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)
find_package(zstd CONFIG REQUIRED)
find_package(Crc32c CONFIG REQUIRED)
find_package(pugixml CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
foreach(name blosc lz4 hdf5 openslide)
  find_library(${name}_LIBRARY ${name} REQUIRED)
endforeach()
tilewise_layer(io USES backend
  LINKS TIFF::TIFF PNG::PNG ZLIB::ZLIB libjpeg-turbo::jpeg openjp2 libdeflate::libdeflate_shared
    zstd::libzstd_shared Crc32c::crc32c pugixml::pugixml nlohmann_json::nlohmann_json
    ${blosc_LIBRARY} ${lz4_LIBRARY} ${CMAKE_DL_LIBS})

# These two bring dozens of libraries with them, so they are loaded only when a file needs them.
foreach(name hdf5 openslide)
  file(REAL_PATH ${${name}_LIBRARY} path)
  string(REGEX MATCH "lib${name}\\.so\\.[0-9]+" soname ${path})
  string(TOUPPER ${name} upper)
  cmake_path(GET path PARENT_PATH folder)
  target_compile_definitions(tilewise_io PRIVATE TILEWISE_${upper}_LIBRARY="${soname}")
endforeach()
set_source_files_properties(library.cpp PROPERTIES COMPILE_DEFINITIONS TILEWISE_LIBRARY_FOLDER="${folder}")
