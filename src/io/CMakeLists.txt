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
foreach(name blosc lz4)
  find_library(${name}_LIBRARY ${name} REQUIRED)
endforeach()
tilewise_layer(io USES backend
  LINKS TIFF::TIFF PNG::PNG ZLIB::ZLIB libjpeg-turbo::jpeg openjp2 libdeflate::libdeflate_shared
    zstd::libzstd_shared Crc32c::crc32c pugixml::pugixml nlohmann_json::nlohmann_json
    ${blosc_LIBRARY} ${lz4_LIBRARY})
# These bring dozens of libraries with them.
tilewise_load_later(io hdf5)
tilewise_load_later(io openslide)
tilewise_load_later(io proj)
