add_executable(dflash_driver driver.cc)
target_compile_options(dflash_driver PRIVATE -O0)
target_link_libraries(dflash_driver PRIVATE lathe_compiler)
