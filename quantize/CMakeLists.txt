lathe_library(lathe_quantize DEPS lathe_formats lathe_devices)
# Wide vectors are passed only to functions that are always inlined, so their ABI does not matter.
target_compile_options(lathe_quantize PRIVATE -Wno-psabi)
