lathe_library(lathe_model SOURCES loading/*.cc model/*.cc c/*.cc
              DEPS lathe_runtime lathe_generation)
set_source_files_properties(c/boundary.cc PROPERTIES
                            COMPILE_DEFINITIONS LATHE_VERSION="${PROJECT_VERSION}")
if(LATHE_COMPILER)
  lathe_library(lathe_driver MLIR SOURCES driver/*.cc
                DEPS lathe_codegen lathe_models lathe_passes lathe_runtime)
  lathe_library(lathe_compiler
                SOURCES compiler/*.cc quantization/*.cc calibration/*.cc checks/*.cc c/compiler/*.cc
                DEPS lathe_model lathe_checkpoint lathe_hub lathe_driver lathe_quantize)
  lathe_library(lathe_jit MLIR SOURCES graph/*.cc DEPS lathe_compiler)
endif()
