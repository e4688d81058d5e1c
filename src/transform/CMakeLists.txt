find_package(tomlplusplus CONFIG REQUIRED)
tilewise_layer(transform USES backend LINKS tomlplusplus::tomlplusplus)
