raddle_tablegen(TileOps.td
  TileDialect.h.inc -gen-dialect-decls
  TileDialect.cpp.inc -gen-dialect-defs
  TileAttrs.h.inc -gen-attrdef-decls
  TileAttrs.cpp.inc -gen-attrdef-defs
  TileTypes.h.inc "-gen-typedef-decls -typedefs-dialect=tile"
  TileTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=tile"
  TileOps.h.inc -gen-op-decls
  TileOps.cpp.inc -gen-op-defs)
