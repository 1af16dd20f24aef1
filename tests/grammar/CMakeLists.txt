lathe_test(grammar_test SOURCES matcher_test.cc DEPS lathe_grammar)

add_executable(grammar-driver driver.cc)
target_compile_options(grammar-driver PRIVATE -O1)
target_link_libraries(grammar-driver PRIVATE lathe_grammar)
