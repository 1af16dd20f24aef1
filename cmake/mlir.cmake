# lathe_tablegen(TARGET FILE.td OUTPUT=FLAGS...): generates headers for a library from TableGen.
function(lathe_tablegen target source)
  file(GLOB definitions ${PROJECT_SOURCE_DIR}/ir/*.td)
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR}
             OUTPUT_VARIABLE folder)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated}/${folder})
  foreach(request ${ARGN})
    string(REGEX MATCH "^([^=]+)=(.*)$" _ ${request})
    set(output ${generated}/${folder}/${CMAKE_MATCH_1})
    separate_arguments(flags UNIX_COMMAND ${CMAKE_MATCH_2})
    add_custom_command(OUTPUT ${output} DEPENDS ${source} ${definitions}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${flags}
              -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR} --write-if-changed -o ${output}
      VERBATIM)
    target_sources(${target} PRIVATE ${output})
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC ${generated})
endfunction()

# One precompiled header for all libraries that use MLIR.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/mlir_headers.cc CONTENT "")
add_library(lathe_precompiled OBJECT ${PROJECT_BINARY_DIR}/mlir_headers.cc)
lathe_use_mlir(lathe_precompiled)
target_include_directories(lathe_precompiled PRIVATE ${PROJECT_SOURCE_DIR})
target_precompile_headers(lathe_precompiled PRIVATE <cmake/mlir_headers.h>)

# It holds absolute paths, so each build folder makes its own, and ccache hashes a constant in its
# place. What makes that safe is the -include, through which ccache sees every header in it. CMake's
# own -include has an absolute path, with which no other folder would get a hit.
set_target_properties(lathe_precompiled PROPERTIES CXX_COMPILER_LAUNCHER "")
file(CONFIGURE OUTPUT CMakeFiles/lathe_precompiled.dir/cmake_pch.hxx.pch.sum CONTENT "MLIR")
set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH
    -Xclang -include-pch -Xclang <PCH_FILE> -Xclang -include -Xclang cmake/mlir_headers.h)
