# A program for each NAME_fuzzer.cc. Without libFuzzer, it only replays the files that it is given.
lathe_library(fuzz_support SOURCES support/*.cc
              DEPS lathe_checkpoint lathe_generation lathe_markup)
if(LATHE_SANITIZE MATCHES fuzzer)
  add_library(fuzz_main INTERFACE)
  target_link_options(fuzz_main INTERFACE -fsanitize=fuzzer)
else()
  add_library(fuzz_main OBJECT replay.cc)
endif()

add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cc)
foreach(source ${sources})
  cmake_path(GET source STEM fuzzer)
  add_executable(${fuzzer} ${source})
  target_compile_options(${fuzzer} PRIVATE -O0)
  target_link_libraries(${fuzzer} PRIVATE fuzz_main fuzz_support)
  add_dependencies(fuzzers ${fuzzer})
endforeach()
