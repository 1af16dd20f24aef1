lathe_test(quantize_numerics_test SOURCES numerics_test.cc DEPS lathe_quantize)

add_executable(encode_matrix encode.cc)
target_link_libraries(encode_matrix PRIVATE lathe_quantize)
