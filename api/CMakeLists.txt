lathe_library(lathe_model SOURCES artifact_source.cc device_choice.cc generate.cc model*.cc
              DEPS lathe_runtime lathe_generation)
if(LATHE_COMPILER)
  lathe_library(lathe_driver MLIR SOURCES driver*.cc
                DEPS lathe_codegen lathe_models lathe_passes lathe_runtime)
  lathe_library(lathe_compiler SOURCES checkpoint_source.cc compiler.cc device_check.cc
                verification.cc
                DEPS lathe_model lathe_checkpoint lathe_hub lathe_driver)
  lathe_library(lathe_jit MLIR SOURCES graph*.cc DEPS lathe_compiler)
endif()
