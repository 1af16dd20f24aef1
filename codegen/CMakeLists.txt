lathe_library(lathe_codegen MLIR SOURCES *.cc cpu/*.cc DEPS lathe_ir)
lathe_tablegen(lathe_codegen passes.td "passes.h.inc=--gen-pass-decls")
