lathe_library(lathe_model SOURCES artifact_source.cc device_choice.cc drafter_*.cc evaluation.cc
              generat*.cc int6_report.cc model*.cc precision.cc text_file.cc c/*.cc
              DEPS lathe_runtime lathe_generation)
set_source_files_properties(c/boundary.cc PROPERTIES
                            COMPILE_DEFINITIONS LATHE_VERSION="${PROJECT_VERSION}")
if(LATHE_COMPILER)
  lathe_library(lathe_driver MLIR SOURCES driver*.cc
                DEPS lathe_codegen lathe_models lathe_passes lathe_runtime)
  lathe_library(lathe_compiler SOURCES checkpoint_source.cc compiler.cc device_check.cc
                int6_measure.cc quantiz*.cc stored_matrix.cc verification.cc calibration/*.cc
                c/compiler/*.cc
                DEPS lathe_model lathe_checkpoint lathe_hub lathe_driver lathe_quantize)
  lathe_library(lathe_jit MLIR SOURCES graph*.cc DEPS lathe_compiler)
endif()
