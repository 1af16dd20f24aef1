lathe_test(runtime_test SOURCES *.cc DEPS lathe_runtime lathe_text)

# A thread pool that loses a wake-up or a task hangs its test.
set_tests_properties(runtime_test PROPERTIES TIMEOUT 600)

if(LATHE_SANITIZE STREQUAL thread)
  # The sanitizer's C++ part defines operator new, as the fixtures do.
  target_link_options(runtime_test PRIVATE -fno-sanitize-link-c++-runtime)
  # These bound the resident memory, which its shadow multiplies.
  set_tests_properties(runtime_test PROPERTIES ENVIRONMENT
    "GTEST_FILTER=-*HoldTheWeightsTwice:*ReachAGpuASliceAtATime:*AnotherCpuInBoundedMemory")
endif()
