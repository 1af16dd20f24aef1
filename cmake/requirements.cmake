# Gathers what the build lacks into one error that says what to install.

# lathe_require(VARIABLE NAME DEBIAN_PACKAGE): notes NAME as missing unless VARIABLE is true.
macro(lathe_require variable name package)
  if(NOT ${variable})
    list(APPEND lathe_missing "${name}")
    list(APPEND lathe_missing_packages "${package}")
  endif()
endmacro()

function(lathe_report_missing)
  if(lathe_missing)
    list(JOIN lathe_missing ", " names)
    list(JOIN lathe_missing_packages " " packages)
    message(FATAL_ERROR "Building lathe needs ${names}. On Debian 12, run:\n"
            "  apt-get install ${packages}\n"
            "Elsewhere, build in the conda environment of environment.yml; see docs/install.md.")
  endif()
endfunction()

# project() would stop at this with no remedy.
if(CMAKE_CXX_COMPILER)
  find_program(lathe_compiler_path ${CMAKE_CXX_COMPILER} NO_CACHE)
  lathe_require(lathe_compiler_path ${CMAKE_CXX_COMPILER} clang-22)
  lathe_report_missing()
endif()
