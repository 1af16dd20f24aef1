lathe_library(lathe_cuda_emitter MLIR SOURCES cuda/*.cc DEPS lathe_simt lathe_devices)
lathe_library(lathe_vulkan_emitter MLIR SOURCES vulkan/*.cc
              DEPS lathe_simt lathe_devices SPIRV-Tools-opt)
lathe_library(lathe_metal_emitter MLIR SOURCES metal/*.cc DEPS lathe_simt lathe_devices)

lathe_library(lathe_codegen MLIR SOURCES *.cc cpu/*.cc gpu/*.cc
              DEPS lathe_ir lathe_cuda_emitter lathe_vulkan_emitter lathe_metal_emitter)
lathe_tablegen(lathe_codegen passes.td "passes.h.inc=--gen-pass-decls --name=Codegen")
