find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native STABLE_ABI NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
tilewise_join_folders(_native)
target_link_libraries(_native PRIVATE tilewise_commands)
target_compile_definitions(_native PRIVATE TILEWISE_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  tilewise_use_install_rpath(_native tilewise)
  install(TARGETS _native tilewise DESTINATION tilewise)
  return()
endif()

# The build folder's python/ is laid out as an installed package, with links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewise)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  tilewise/*.py tilewise/*.pyi tilewise/py.typed tilewise_command/*.py)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tilewise_command)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tilewise ${package}/tilewise SYMBOLIC)

# The Python that loads it may have another ONNX, whose library has the same name in every version,
# or use HDF5, whose settings are global.
list(GET CMAKE_PREFIX_PATH 0 prefix)
add_custom_command(TARGET _native POST_BUILD VERBATIM
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/bundle_libraries.py
    $<TARGET_FILE:_native> ${prefix}/lib --only "lib(onnx|protobuf|hdf5)")
add_custom_target(python DEPENDS _native tilewise)

# Installed, it keeps its own libraries and their search paths, and links to the one program.
if(TARGET tilewise_shared)
  set(installed ${CMAKE_INSTALL_LIBDIR}/tilewise/python)
  file(RELATIVE_PATH program /${installed}/tilewise /${CMAKE_INSTALL_BINDIR}/tilewise)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/link)
  file(CREATE_LINK ${program} ${CMAKE_CURRENT_BINARY_DIR}/link/tilewise SYMBOLIC)
  install(DIRECTORY tilewise tilewise_command DESTINATION ${installed} PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY ${package}/libraries ${CMAKE_CURRENT_BINARY_DIR}/link/ DESTINATION ${installed}/tilewise)
  install(PROGRAMS $<TARGET_FILE:_native> DESTINATION ${installed}/tilewise)
endif()
