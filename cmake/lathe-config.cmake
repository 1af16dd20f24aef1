# find_package(lathe [COMPONENTS runtime compiler]) gives lathe::runtime and lathe::compiler.
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/lathe-targets.cmake)

foreach(_lathe_part ${lathe_FIND_COMPONENTS})
  if(TARGET lathe::${_lathe_part})
    set(lathe_${_lathe_part}_FOUND TRUE)
  elseif(lathe_FIND_REQUIRED_${_lathe_part})
    set(lathe_FOUND FALSE)
    set(lathe_NOT_FOUND_MESSAGE "this installation of lathe has no ${_lathe_part}")
  endif()
endforeach()
