find_package(nlohmann_json CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_library(utf8proc_LIBRARY utf8proc REQUIRED)
tilewise_layer(train USES inference io
  LINKS nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus ${utf8proc_LIBRARY})
