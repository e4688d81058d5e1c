find_package(nlohmann_json CONFIG REQUIRED)
tilewise_layer(objects USES inference io LINKS nlohmann_json::nlohmann_json)
