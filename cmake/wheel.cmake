# The wheel's binaries. One library holds the runtime, the compiler, the command line and the parts
# of MLIR and LLVM that they use, and exports only the C API, so another LLVM can share its process.
# It links the objects of the ordinary targets: nothing is compiled for it with other flags.
set_target_properties(lathe PROPERTIES POSITION_INDEPENDENT_CODE OFF)  # That would mean -fPIE.
target_compile_options(lathe PRIVATE -fPIC)
if(NOT SKBUILD)
  return()
endif()

lathe_closure(parts others lathe lathe_jit)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
list(REMOVE_ITEM others lathe_mlir)
# MLIR's own targets would bring the shared LLVM. LLD takes what is used from archives in any order.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
set(exports ${CMAKE_CURRENT_LIST_DIR}/wheel/exports.map)

add_library(lathe_wheel_library SHARED ${parts})
target_link_libraries(lathe_wheel_library PRIVATE ${others} ${archives} ZLIB::ZLIB
                      zstd::libzstd_shared)
target_link_options(lathe_wheel_library PRIVATE LINKER:--version-script=${exports}
  LINKER:--defsym=lathe_main=main LINKER:--gc-sections LINKER:--no-undefined)
set_target_properties(lathe_wheel_library PROPERTIES OUTPUT_NAME lathe LINKER_LANGUAGE CXX
  LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY wheel)

add_executable(lathe_wheel ${CMAKE_CURRENT_LIST_DIR}/wheel/main.c)
target_link_libraries(lathe_wheel PRIVATE lathe_wheel_library)
set_target_properties(lathe_wheel PROPERTIES OUTPUT_NAME lathe RUNTIME_OUTPUT_DIRECTORY wheel
  INSTALL_RPATH $ORIGIN/../lib)

install(TARGETS lathe_wheel DESTINATION lathe/bin COMPONENT wheel)
install(TARGETS lathe_wheel_library DESTINATION lathe/lib COMPONENT wheel)
install(CODE "set(PATCHELF \"${PATCHELF}\")\nset(LIBRARY \"$<TARGET_FILE:lathe_wheel_library>\")"
        COMPONENT wheel)
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/wheel/bundle.cmake COMPONENT wheel)
