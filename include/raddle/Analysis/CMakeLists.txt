raddle_tablegen(FlopCountInterface.td
  FlopCountInterface.h.inc -gen-op-interface-decls
  FlopCountInterface.cpp.inc -gen-op-interface-defs)
