# Metal and the Objective-C runtime, as far as the driver uses them. Kernels run on the host.
add_library(stand_in_metal SHARED classes.cc compile.cc objects.cc run.cc)
target_link_libraries(stand_in_metal PRIVATE lathe_support ${CMAKE_DL_LIBS})
set_target_properties(stand_in_metal PROPERTIES OUTPUT_NAME metal-shim
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins)
target_compile_definitions(stand_in_metal PRIVATE STAND_IN_COMPILER="${CMAKE_CXX_COMPILER}"
                           STAND_IN_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}/include"
                           STAND_IN_LIBRARY="$<TARGET_FILE:stand_in_metal>")
# Only the code that kernels call is hot.
set_source_files_properties(classes.cc compile.cc objects.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(run.cc PROPERTIES COMPILE_OPTIONS -fno-semantic-interposition)
