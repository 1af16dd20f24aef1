lathe_test(codegen_test SOURCES *.cc DEPS lathe_compiler)
add_dependencies(codegen_test stand_in_cuda)
