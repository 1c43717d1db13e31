raddle_tablegen(PlanOps.td
  PlanDialect.h.inc -gen-dialect-decls
  PlanDialect.cpp.inc -gen-dialect-defs
  PlanTypes.h.inc "-gen-typedef-decls -typedefs-dialect=plan"
  PlanTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=plan"
  PlanOps.h.inc -gen-op-decls
  PlanOps.cpp.inc -gen-op-defs)
raddle_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name Plan")
