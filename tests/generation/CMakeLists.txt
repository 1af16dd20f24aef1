lathe_test(generation_test SOURCES *.cc DEPS lathe_generation)
