file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
add_library(stand_in_cuda SHARED ${sources})
target_include_directories(stand_in_cuda PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(stand_in_cuda PRIVATE absl::strings)
set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand-ins CXX_VISIBILITY_PRESET hidden)
target_link_options(stand_in_cuda PRIVATE -Wl,-z,nodelete -Wl,-z,defs)

# Whole models run on it, so it is optimised in every build and uses the host's vectors.
target_compile_options(stand_in_cuda PRIVATE -O2 -ffp-contract=off -fno-math-errno -Wno-psabi)
set_source_files_properties(driver.cc settings.cc PROPERTIES COMPILE_OPTIONS -O0)
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }" HOST_HAS_AVX2)
if(HOST_HAS_AVX2)
  target_compile_options(stand_in_cuda PRIVATE -march=x86-64-v3)
endif()

lathe_test(ptx_interpreter_test SOURCES *_test.cc DEPS stand_in_cuda)
