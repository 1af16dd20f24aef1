add_library(stand_in_vulkan SHARED stand_in.cc)
target_include_directories(stand_in_vulkan PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(stand_in_vulkan PRIVATE -O0)
target_link_libraries(stand_in_vulkan PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(stand_in_vulkan PROPERTIES OUTPUT_NAME vulkan-stand-in
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins)

# conda-forge's lavapipe needs its own C++ library, which must be the one that the program starts with.
set(lavapipe ${PROJECT_SOURCE_DIR}/build/lavapipe)
set_property(TARGET vulkan_conformance_test APPEND PROPERTY BUILD_RPATH ${lavapipe}/lib)
target_sources(vulkan_conformance_test PRIVATE driver_test.cc lavapipe.cc)
target_compile_definitions(vulkan_conformance_test PRIVATE LATHE_CONDA_LAVAPIPE="${lavapipe}"
                           LATHE_MACHINE="${CMAKE_SYSTEM_PROCESSOR}")
