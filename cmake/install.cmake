# What `cmake --install` gives: the programs, the public headers, and a package for find_package, in
# the components `runtime` and `compiler`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lathe)

# The libraries keep their names from release to release, as the C interface is stable. The C++ one
# is not, so its symbols carry the release, and the loader refuses a program built for another.
set(versions ${PROJECT_BINARY_DIR}/versions.map)
file(CONFIGURE OUTPUT ${versions}
     CONTENT "LATHE_CXX_${PROJECT_VERSION} { global: extern \"C++\" { lathe::*; }; };")

# lathe_component(NAME ROOT target [BASE name] PROGRAMS target... HEADERS file...)
# lathe::NAME is a shared library of all that ROOT needs and lathe::BASE does not hold. Being shared,
# it hides its dependencies, and it has a build id of its own, so the compile cache outlasts the
# programs that use it.
function(lathe_component name)
  cmake_parse_arguments(ARG "" "ROOT;BASE" "PROGRAMS;HEADERS" ${ARGN})
  set(target lathe_shared_${name})
  add_library(${target} SHARED)
  add_library(lathe::${name} ALIAS ${target})
  lathe_closure(parts others ${ARG_ROOT})
  set_target_properties(${target} PROPERTIES LATHE_PARTS "${parts}" LINKER_LANGUAGE CXX
    EXPORT_NAME ${name} OUTPUT_NAME lathe-${name} VERSION ${PROJECT_VERSION} SOVERSION 0
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN)
  if(ARG_BASE)
    get_target_property(held lathe::${ARG_BASE} LATHE_PARTS)
    list(REMOVE_ITEM parts ${held})
    target_link_libraries(${target} PUBLIC lathe::${ARG_BASE})
  endif()
  list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  target_sources(${target} PRIVATE ${parts})
  if(LINUX)
    target_link_options(${target} PRIVATE LINKER:--no-undefined LINKER:--version-script=${versions})
  endif()
  # C needs no abseil, so lathe-config.cmake adds it for C++.
  target_link_libraries(${target} PRIVATE ${others} PUBLIC $<BUILD_INTERFACE:absl::statusor>)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include>)

  # Otherwise CMake pads the path with an empty entry, which the loader reads as the current folder.
  set_target_properties(${target} ${ARG_PROGRAMS} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                        BUILD_WITH_INSTALL_RPATH ON)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ${name})
  install(TARGETS ${target} EXPORT lathe-${name} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT lathe-${name} NAMESPACE lathe:: DESTINATION ${package}/${name})
  install(TARGETS ${ARG_PROGRAMS})
  list(TRANSFORM ARG_HEADERS PREPEND api/include/lathe/)
  install(FILES ${ARG_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lathe)
endfunction()

lathe_component(runtime ROOT lathe_model PROGRAMS lathe-run
                HEADERS lathe.h model.h options.h telemetry.h)
if(LATHE_COMPILER)
  lathe_component(compiler ROOT lathe_jit BASE runtime PROGRAMS lathe lathe-opt
                  HEADERS compiler.h graph.h)
endif()

configure_file(cmake/lathe-config.cmake.in lathe-config.cmake @ONLY)
write_basic_package_version_file(lathe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lathe-config.cmake ${PROJECT_BINARY_DIR}/lathe-config-version.cmake
        DESTINATION ${package} COMPONENT runtime)
