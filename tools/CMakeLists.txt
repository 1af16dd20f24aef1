lathe_library(lathe_server SOURCES server/*.cc server/apis/*.cc
              DEPS lathe_model lathe_markup absl::cord Boost::headers)
# These are never hot, and their templates are slow to optimise. A cross build's precompiled header
# needs the same flags throughout.
if(NOT CMAKE_CROSSCOMPILING)
  file(GLOB cold CONFIGURE_DEPENDS server/apis/*.cc server/http.cc server/service.cc cli/serve.cc
       cli/chat.cc cli/conversation.cc)
  set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
endif()

lathe_library(lathe_cli SOURCES cli/*.cc DEPS lathe_model lathe_server CLI11::CLI11)
if(TARGET PkgConfig::edit)
  target_link_libraries(lathe_cli PUBLIC PkgConfig::edit)
  set_source_files_properties(cli/line_reader.cc PROPERTIES COMPILE_DEFINITIONS LATHE_LIBEDIT)
endif()
set_source_files_properties(cli/command.cc PROPERTIES
                            COMPILE_DEFINITIONS LATHE_VERSION="${PROJECT_VERSION}")

add_executable(lathe-run lathe_run.cc)
target_link_libraries(lathe-run PRIVATE lathe_cli)

if(LATHE_COMPILER)
  file(GLOB commands CONFIGURE_DEPENDS cli/compiler/*.cc)
  add_executable(lathe lathe.cc ${commands})
  target_link_libraries(lathe PRIVATE lathe_cli lathe_compiler)
  target_include_directories(lathe SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  lathe_embed(lathe lathe::cli::kPageHtml cli/compiler/page/page.html)
  lathe_embed(lathe lathe::cli::kPageCss cli/compiler/page/page.css)
  lathe_embed(lathe lathe::cli::kPageJs cli/compiler/page/*.js)
  # The loader looks for their 57,000 symbols in each library that comes before them.
  target_link_options(lathe PRIVATE $<TARGET_FILE:MLIR> $<TARGET_FILE:LLVM>)

  add_executable(lathe-opt lathe_opt.cc)
  target_link_libraries(lathe-opt PRIVATE lathe_driver)
  lathe_use_mlir(lathe-opt)
endif()
