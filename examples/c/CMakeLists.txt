# Copy this folder anywhere, and build it against an installed lathe, which needs no compiler half:
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(chat LANGUAGES C)

find_package(lathe 0.1 REQUIRED COMPONENTS runtime)

add_executable(chat chat.c)
target_compile_features(chat PRIVATE c_std_99)
target_link_libraries(chat PRIVATE lathe::runtime)
