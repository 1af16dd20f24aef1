# What `cmake --install` gives: the programs, the public headers, and a package for find_package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# lathe_public_library(NAME ROOT [BASE]): lathe::NAME, a shared library of all that ROOT needs and
# lathe::BASE does not hold. Being shared, it hides its dependencies, and it has a build id of its
# own, so the compile cache outlasts the programs that use it.
function(lathe_public_library name root)
  set(target lathe_shared_${name})
  add_library(${target} SHARED)
  add_library(lathe::${name} ALIAS ${target})
  set(parts "")
  foreach(base ${ARGN})
    get_target_property(parts lathe::${base} LATHE_PARTS)
    target_link_libraries(${target} PUBLIC lathe::${base})
  endforeach()

  set(pending ${root})
  set(seen "")
  while(pending)
    list(POP_FRONT pending library)
    if(library IN_LIST seen OR library MATCHES "^::@")  # CMake's marks between the libraries.
      continue()
    endif()
    list(APPEND seen ${library})
    if(NOT library MATCHES "^lathe_" OR library STREQUAL lathe_mlir)
      target_link_libraries(${target} PRIVATE ${library})
      continue()
    endif()
    if(NOT library IN_LIST parts)
      list(APPEND parts ${library})
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:${library}>)
    endif()
    get_target_property(needed ${library} LINK_LIBRARIES)
    list(APPEND pending ${needed})
  endwhile()

  set_target_properties(${target} PROPERTIES LATHE_PARTS "${parts}" LINKER_LANGUAGE CXX
    EXPORT_NAME ${name} OUTPUT_NAME lathe-${name} SOVERSION ${PROJECT_VERSION}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include>)
  target_link_libraries(${target} PUBLIC absl::status absl::statusor)
  target_link_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
  install(TARGETS ${target} EXPORT lathe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

lathe_public_library(runtime lathe_model)
set(programs lathe-run)
set(headers model.h options.h telemetry.h)
if(LATHE_COMPILER)
  lathe_public_library(compiler lathe_jit runtime)
  list(APPEND programs lathe lathe-opt)
  list(APPEND headers compiler.h graph.h)
endif()
# Otherwise CMake pads the path with an empty entry, which the loader reads as the current folder.
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
  BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS ${programs})
list(TRANSFORM headers PREPEND api/include/lathe/)
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lathe)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/lathe)
install(EXPORT lathe NAMESPACE lathe:: FILE lathe-targets.cmake DESTINATION ${package})
write_basic_package_version_file(lathe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/lathe-config.cmake ${PROJECT_BINARY_DIR}/lathe-config-version.cmake
        DESTINATION ${package})
