lathe_test(api_test SOURCES *.cc DEPS lathe_jit)
add_dependencies(api_test stand_in_cuda stand_in_vulkan stand_in_metal)
