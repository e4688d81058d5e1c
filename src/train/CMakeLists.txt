find_package(nlohmann_json CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
tilewise_layer(train USES io stream LINKS nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
