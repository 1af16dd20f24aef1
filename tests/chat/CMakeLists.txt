add_executable(chat-driver driver.cc)
target_compile_options(chat-driver PRIVATE -O0)
target_link_libraries(chat-driver PRIVATE lathe_checkpoint)

lathe_test(chat_test SOURCES chat_test.cc DEPS lathe_text)
