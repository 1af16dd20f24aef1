lathe_test(codegen_test SOURCES *.cc DEPS lathe_driver)
