lathe_test(api_test SOURCES *.cc DEPS lathe_compiler)
