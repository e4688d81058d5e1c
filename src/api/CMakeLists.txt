find_package(yaml-cpp CONFIG REQUIRED)
tilewise_layer(api USES io stream train LINKS yaml-cpp::yaml-cpp)
add_library(tilewise::tilewise ALIAS tilewise_api)
