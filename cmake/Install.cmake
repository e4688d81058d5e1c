# What `cmake --install` lays down: the program, the headers, and one shared library that exports
# only the public classes. They find the libraries that they were built with where those are.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(public_layers tilewise_api)
if(TILEWISE_CUDA)
  list(APPEND public_layers tilewise_cudnn)
endif()
list(TRANSFORM public_layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE public_objects)
add_library(tilewise_shared SHARED ${public_objects})
target_link_libraries(tilewise_shared PRIVATE ${public_layers})
target_link_options(tilewise_shared PRIVATE LINKER:--no-undefined)
target_compile_features(tilewise_shared INTERFACE cxx_std_20)
target_include_directories(tilewise_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(tilewise_shared PROPERTIES OUTPUT_NAME tilewise EXPORT_NAME tilewise
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
tilewise_use_install_rpath(tilewise_shared tilewise)

# A program from an older compiler would otherwise load that compiler's libraries first.
foreach(name libstdc++.so.6 libgcc_s.so.1)
  find_library(${name}_PATH ${name} NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
  if(${name}_PATH)
    target_link_libraries(tilewise_shared INTERFACE ${${name}_PATH})
  endif()
endforeach()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilewise)
write_basic_package_version_file(tilewise-config-version.cmake COMPATIBILITY AnyNewerVersion)
file(CONFIGURE OUTPUT tilewise-config.cmake CONTENT [[
include(${CMAKE_CURRENT_LIST_DIR}/tilewise-targets.cmake)
if(@TILEWISE_CUDA@ AND NOT TARGET tilewise::cudnn)
  add_library(tilewise::cudnn ALIAS tilewise::tilewise)
endif()
]] @ONLY)
install(TARGETS tilewise_shared EXPORT tilewise-targets)
install(TARGETS tilewise)
install(DIRECTORY include/tilewise TYPE INCLUDE)
install(EXPORT tilewise-targets NAMESPACE tilewise:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/tilewise-config.cmake ${PROJECT_BINARY_DIR}/tilewise-config-version.cmake
  DESTINATION ${package_folder})
