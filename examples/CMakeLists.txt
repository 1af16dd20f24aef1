add_executable(example-generate generate.cc)
target_link_libraries(example-generate PRIVATE lathe_compiler)
