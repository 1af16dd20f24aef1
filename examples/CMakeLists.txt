add_executable(example-generate generate.cc)
target_link_libraries(example-generate PRIVATE lathe_compiler)

# olmo2/ is a project of its own, for an installed lathe.
add_executable(example-olmo2 olmo2/olmo2.cc)
target_link_libraries(example-olmo2 PRIVATE lathe::compiler)
