# find_package(lathe [COMPONENTS runtime compiler]) gives lathe::runtime and lathe::compiler.
include(CMakeFindDependencyMacro)
include(${CMAKE_CURRENT_LIST_DIR}/runtime/lathe-runtime.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/compiler/lathe-compiler.cmake OPTIONAL)

# Only the C++ headers need these.
if(CMAKE_CXX_COMPILER_LOADED)
  find_dependency(absl CONFIG)
  set_target_properties(lathe::runtime PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_20
                        INTERFACE_LINK_LIBRARIES "absl::status;absl::statusor")
endif()

foreach(_lathe_part ${lathe_FIND_COMPONENTS})
  if(TARGET lathe::${_lathe_part})
    set(lathe_${_lathe_part}_FOUND TRUE)
  elseif(lathe_FIND_REQUIRED_${_lathe_part})
    set(lathe_FOUND FALSE)
    set(lathe_NOT_FOUND_MESSAGE "this installation of lathe has no ${_lathe_part}")
  endif()
endforeach()
