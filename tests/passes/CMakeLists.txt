# Every .mlir file under tests/.
find_program(LATHE_LIT lit HINTS ${PROJECT_SOURCE_DIR}/build/env/bin)
add_test(NAME lit COMMAND ${LATHE_LIT} -v ${PROJECT_SOURCE_DIR}/tests
         --param bin=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --param llvm=${LLVM_TOOLS_BINARY_DIR}
         --param output=${CMAKE_CURRENT_BINARY_DIR})
