# The tests of streaming and scheduling once more, under ThreadSanitizer. Only the code that threads
# share is built again. Its objects come before the libraries, so the linker leaves out their twins.
if(LATHE_SANITIZE)
  return()
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
set(support ${PROJECT_SOURCE_DIR}/support)
add_library(sanitized OBJECT
  ${runtime}/devices/cpu_device.cc ${runtime}/devices/thread_pool.cc
  ${runtime}/experts/read_trial.cc ${runtime}/experts/reader.cc ${runtime}/experts/slot_cache.cc
  ${runtime}/experts/tray.cc ${runtime}/lockstep.cc ${runtime}/packer.cc
  ${support}/assembly.cc ${support}/files.cc)
# The sanitizer cannot see into generated kernels, but it can into these.
add_library(sanitized_toys OBJECT ../runtime/fixtures.cc ../runtime/toy_experts.cc)
add_library(sanitized_rounds OBJECT
  ${PROJECT_SOURCE_DIR}/api/model/generation_state.cc ${PROJECT_SOURCE_DIR}/tools/server/batcher.cc
  ${PROJECT_SOURCE_DIR}/tools/server/scheduler.cc)
foreach(library sanitized sanitized_rounds sanitized_toys)
  target_compile_options(${library} PRIVATE -fsanitize=thread -O1 -gline-tables-only)
  target_link_libraries(${library} PRIVATE lathe_runtime)
endforeach()

lathe_test(runtime_threads_test
           SOURCES ../runtime/fake_gpu.cc ../runtime/lockstep_test.cc ../runtime/slot_cache_test.cc
           DEPS sanitized sanitized_toys lathe_runtime lathe_text)
lathe_test(api_threads_test SOURCES ../api/streaming_test.cc DEPS sanitized lathe_jit)
lathe_test(scheduler_threads_test SOURCES ../server/scheduler_test.cc
           DEPS sanitized sanitized_rounds lathe_server lathe_compiler)
set(options halt_on_error=1:suppressions='${CMAKE_CURRENT_SOURCE_DIR}/suppressions.txt')
foreach(test runtime_threads_test api_threads_test scheduler_threads_test)
  # The sanitizer's C++ part defines operator new, as the fixtures do.
  target_link_options(${test} PRIVATE -fsanitize=thread -fno-sanitize-link-c++-runtime)
  set_tests_properties(${test} PROPERTIES TIMEOUT 600 ENVIRONMENT
                       "TSAN_OPTIONS=${options};GTEST_FILTER=-*OnGpu*:*Verify*:Memory.LevelsOff*")
endforeach()
