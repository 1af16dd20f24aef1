lathe_test(formats_test SOURCES registry_test.cc DEPS lathe_formats)

add_executable(decode_format decode.cc)
target_link_libraries(decode_format PRIVATE lathe_formats)
