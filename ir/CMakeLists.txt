lathe_library(lathe_formats SOURCES formats/*.cc DEPS lathe_support)

lathe_library(lathe_ir MLIR DEPS lathe_formats)
set(dialects graph kernel plan)
set(definitions graph_ops.td kernel.td plan.td)
foreach(dialect definition IN ZIP_LISTS dialects definitions)
  set(ops "--op-include-regex=^${dialect}[.]")
  lathe_tablegen(lathe_ir ${definition}
    "${dialect}_dialect.h.inc=--gen-dialect-decls --dialect=${dialect}"
    "${dialect}_dialect.cc.inc=--gen-dialect-defs --dialect=${dialect}"
    "${dialect}_ops.h.inc=--gen-op-decls ${ops}" "${dialect}_ops.cc.inc=--gen-op-defs ${ops}")
endforeach()
lathe_tablegen(lathe_ir graph.td
  "graph_types.h.inc=--gen-typedef-decls --typedefs-dialect=graph"
  "graph_types.cc.inc=--gen-typedef-defs --typedefs-dialect=graph")
lathe_tablegen(lathe_ir kernel.td
  "kernel_attrs.h.inc=--gen-attrdef-decls --attrdefs-dialect=kernel"
  "kernel_attrs.cc.inc=--gen-attrdef-defs --attrdefs-dialect=kernel")

lathe_library(lathe_simt MLIR SOURCES simt/*.cc DEPS lathe_support)
lathe_tablegen(lathe_simt simt/simt.td
  "simt_dialect.h.inc=--gen-dialect-decls" "simt_dialect.cc.inc=--gen-dialect-defs"
  "simt_types.h.inc=--gen-typedef-decls" "simt_types.cc.inc=--gen-typedef-defs"
  "simt_ops.h.inc=--gen-op-decls" "simt_ops.cc.inc=--gen-op-defs")
