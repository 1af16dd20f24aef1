lathe_test(tokenizer_test SOURCES tokenizer_test.cc DEPS lathe_tokenizer)

add_executable(tokenizer-driver driver.cc)
target_link_libraries(tokenizer-driver PRIVATE lathe_checkpoint)
