find_package(TIFF 4.7 MODULE REQUIRED)
find_package(PNG MODULE REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(OpenJPEG CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
tilewise_layer(io USES backend
  LINKS TIFF::TIFF PNG::PNG libjpeg-turbo::jpeg openjp2 nlohmann_json::nlohmann_json)
