add_executable(frontends_driver driver.cc)
target_compile_options(frontends_driver PRIVATE -O0)
target_link_libraries(frontends_driver PRIVATE lathe_hub)
