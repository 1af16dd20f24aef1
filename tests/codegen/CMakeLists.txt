lathe_test(codegen_test SOURCES *.cc DEPS lathe_driver)
add_dependencies(codegen_test stand_in_cuda)
