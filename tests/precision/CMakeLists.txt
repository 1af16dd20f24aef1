lathe_test(precision_test SOURCES *.cc DEPS lathe_model)
