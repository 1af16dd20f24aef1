include(CheckLinkerFlag)

# lathe_find(NAME DEBIAN_PACKAGE ARGUMENT...): find_package, with a remedy if it fails.
macro(lathe_find name package)
  find_package(${name} ${ARGN})
  lathe_require(${name}_FOUND ${name} ${package})
endmacro()

# lathe_find_module(NAME MODULE DEBIAN_PACKAGE): the same through pkg-config, as PkgConfig::NAME.
macro(lathe_find_module name module package)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} IMPORTED_TARGET ${module})
    lathe_require(${name}_FOUND ${module} ${package})
  endif()
endmacro()

# lathe_find_header(NAME HEADER DEBIAN_PACKAGE): the same for headers alone.
macro(lathe_find_header name header package)
  find_path(${name}_INCLUDE_DIR ${header})
  lathe_require(${name}_INCLUDE_DIR ${header} ${package})
endmacro()

if(NOT APPLE)
  check_linker_flag(CXX -fuse-ld=lld LATHE_HAS_LLD)
  lathe_require(LATHE_HAS_LLD LLD lld-22)
  if(NOT LATHE_HAS_LLD)
    unset(LATHE_HAS_LLD CACHE)  # So that the next run looks again.
  endif()
endif()
if(SKBUILD)
  find_program(PATCHELF patchelf)
  lathe_require(PATCHELF patchelf patchelf)
endif()

# Libraries come from the system or CMAKE_PREFIX_PATH. By PATH, an active conda environment would
# give some of them, built for another C++ library than the rest.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
find_package(Threads REQUIRED)
lathe_find(absl libabsl-dev CONFIG)
lathe_find(CLI11 libcli11-dev CONFIG)
lathe_find(nlohmann_json nlohmann-json3-dev CONFIG)
lathe_find(PkgConfig pkg-config)
lathe_find_module(pcre2 libpcre2-8 libpcre2-dev)
lathe_find_module(utf8proc libutf8proc libutf8proc-dev)
lathe_find_module(xxhash libxxhash libxxhash-dev)
# Boost's own package file is for one architecture, which a cross build would not find.
lathe_find_header(Boost boost/beast/http/parser.hpp libboost1.81-dev)
lathe_find_header(Vulkan vulkan/vulkan_core.h libvulkan-dev)
# Without it, `chat` has only the terminal's own editing, and no history.
if(NOT CMAKE_CROSSCOMPILING)
  lathe_find_module(edit libedit libedit-dev)
endif()

if(LATHE_COMPILER)
  lathe_find(CURL libcurl4-openssl-dev)
  lathe_find(OpenSSL libssl-dev COMPONENTS Crypto)
  lathe_find(simdjson libsimdjson-dev CONFIG)
  lathe_find(SPIRV-Tools-opt spirv-tools CONFIG)
  lathe_find_header(Spirv spirv/unified1/spirv.hpp spirv-headers)
  lathe_find(MLIR "libmlir-22-dev llvm-22-dev mlir-22-tools" 22.1 CONFIG
             HINTS /usr/lib/llvm-22/lib/cmake/mlir)
endif()
unset(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH)
lathe_report_missing()

add_library(Boost::headers INTERFACE IMPORTED)
target_include_directories(Boost::headers INTERFACE ${Boost_INCLUDE_DIR})

if(LATHE_COMPILER)
  # The shared libraries link in a second, where the static ones take a minute.
  add_library(lathe_mlir INTERFACE)
  target_include_directories(lathe_mlir SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  target_link_libraries(lathe_mlir INTERFACE MLIR LLVM)
endif()
