# Copy this folder anywhere, and build it against an installed lathe:
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(olmo2 LANGUAGES CXX)

find_package(lathe 0.1 REQUIRED COMPONENTS compiler)

add_executable(olmo2 olmo2.cc)
target_link_libraries(olmo2 PRIVATE lathe::compiler)
