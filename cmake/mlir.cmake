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
target_precompile_headers(lathe_precompiled PRIVATE ${PROJECT_SOURCE_DIR}/cmake/mlir_headers.h)
