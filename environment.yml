# What building lathe needs, for Linux systems without Debian's packages. See docs/install.md.
name: lathe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache
  - clangxx=22.1
  - cmake>=3.25
  - lld=22.1
  - ninja
  - pkg-config
  - cli11
  - libabseil
  - libboost-headers
  - libcurl
  - libedit
  - libutf8proc
  - libvulkan-headers
  - libxml2-devel
  - llvmdev=22.1
  - mlir=22.1
  - nlohmann_json
  - openssl
  - pcre2
  - simdjson
  - spirv-headers
  - spirv-tools
  - xxhash
  - zlib
  - zstd
