# lathe_library(NAME [MLIR] [SOURCES glob...] [DEPS target...])
# A static library of the folder's .cc files. MLIR adds that dependency and its precompiled header.
function(lathe_library name)
  cmake_parse_arguments(ARG "MLIR" "" "SOURCES;DEPS" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cc)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  if(NOT sources)
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${ARG_DEPS})
    return()
  endif()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/api/include)
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
  if(ARG_MLIR)
    lathe_use_mlir(${name})
  elseif(CMAKE_CROSSCOMPILING)
    lathe_use_common_headers(${name})
  endif()
endfunction()

# Without optimisation, reading these headers is most of a file's build time.
function(lathe_use_common_headers name)
  target_compile_options(${name} PRIVATE -pthread)
  if(name STREQUAL lathe_support)
    target_precompile_headers(${name} PRIVATE <absl/container/flat_hash_map.h>
      <absl/status/statusor.h> <absl/strings/str_format.h> <nlohmann/json.hpp>)
  else()
    target_precompile_headers(${name} REUSE_FROM lathe_support)
  endif()
endfunction()

# Code that builds IR is never hot, and optimising its templates triples the build time.
function(lathe_use_mlir name)
  target_link_libraries(${name} PRIVATE lathe_mlir)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  # A precompiled header needs the flags that it was made with, and CMake gives programs -fPIE.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC -pthread)
  if(NOT name STREQUAL lathe_precompiled)
    target_precompile_headers(${name} REUSE_FROM lathe_precompiled)
  endif()
endfunction()

# lathe_closure(PARTS OTHERS target...): the targets and all that they link, as our own libraries
# and the rest.
function(lathe_closure parts_variable others_variable)
  set(pending ${ARGN})
  set(parts "")
  set(others "")
  while(pending)
    list(POP_FRONT pending library)
    if(library IN_LIST parts OR library IN_LIST others OR library MATCHES "^::@")
      continue()  # "::@" is CMake's mark between the libraries.
    elseif(library MATCHES "^lathe(_|$)" AND NOT library STREQUAL lathe_mlir)
      list(APPEND parts ${library})
      get_target_property(needed ${library} LINK_LIBRARIES)
      list(APPEND pending ${needed})
    else()
      list(APPEND others ${library})
    endif()
  endwhile()
  set(${parts_variable} ${parts} PARENT_SCOPE)
  set(${others_variable} ${others} PARENT_SCOPE)
endfunction()

# lathe_test(NAME SOURCES glob... DEPS target...): one GoogleTest program, run by CTest.
function(lathe_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${name} ${sources})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# lathe_embed(TARGET NAME GLOB): gives a program the files' text, in order of name, as a constant.
function(lathe_embed target name pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  string(MAKE_C_IDENTIFIER ${name} output)
  list(JOIN files "," joined)
  add_custom_command(OUTPUT ${output}.cc DEPENDS ${files} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DFILES=${joined} -DOUTPUT=${output}.cc
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${output}.cc)
endfunction()
