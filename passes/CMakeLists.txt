lathe_library(lathe_passes MLIR DEPS lathe_ir)
lathe_tablegen(lathe_passes passes.td "passes.h.inc=--gen-pass-decls --name=Lathe")
