lathe_library(lathe_tokenizer SOURCES text/tokenizer/*.cc
              DEPS lathe_support PkgConfig::pcre2 PkgConfig::utf8proc)
lathe_library(lathe_jinja SOURCES text/jinja/*.cc DEPS lathe_support PkgConfig::utf8proc)
lathe_library(lathe_text SOURCES text/*.cc DEPS lathe_tokenizer lathe_jinja)
lathe_library(lathe_devices SOURCES devices/*.cc DEPS lathe_support Threads::Threads ${CMAKE_DL_LIBS})
lathe_library(lathe_cuda_driver SOURCES devices/cuda/*.cc DEPS lathe_devices)
lathe_library(lathe_vulkan_driver SOURCES devices/vulkan/*.cc DEPS lathe_devices)
lathe_library(lathe_metal_driver SOURCES devices/metal/*.cc DEPS lathe_devices)
lathe_library(lathe_runtime SOURCES *.cc experts/*.cc verify/*.cc
              DEPS lathe_cuda_driver lathe_vulkan_driver lathe_metal_driver)
lathe_library(lathe_generation SOURCES generation/*.cc DEPS lathe_runtime lathe_text)
