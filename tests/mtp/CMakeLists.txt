add_executable(mtp_driver driver.cc)
target_compile_options(mtp_driver PRIVATE -O0)
target_link_libraries(mtp_driver PRIVATE lathe_compiler)
