# Run at installation: copies what LIBRARY needs, but for the C and C++ libraries, to the wheel.
# The loader keeps one library of each name, so the copies get names of their own. Otherwise our
# libcrypto, say, would be given to a Python that needs a newer one.
set(folder ${CMAKE_INSTALL_PREFIX}/lathe/lib)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${LIBRARY} RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc[+][+]|util)[.]so")

function(patchelf)
  execute_process(COMMAND ${PATCHELF} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(renames "")
foreach(dependency ${dependencies})
  cmake_path(GET dependency FILENAME name)
  string(REGEX REPLACE "[.]so" "-lathe.so" own_name ${name})
  file(COPY_FILE ${dependency} ${folder}/${own_name})
  patchelf(--set-soname ${own_name} ${folder}/${own_name})
  list(APPEND renames --replace-needed ${name} ${own_name})
endforeach()

file(GLOB libraries ${folder}/*)
patchelf(${renames} ${libraries})
# RPATH, unlike RUNPATH, keeps the program's path in force: a conda Python gets its own libstdc++.
patchelf(--force-rpath --set-rpath $ORIGIN ${libraries})
