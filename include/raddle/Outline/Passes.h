// The passes that part Raddle's graphs from a host compiler's code.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "raddle/Outline/Passes.h.inc"

/// Marks the nested module that holds the graphs, and later plans and kernels.
constexpr llvm::StringLiteral kGraphModuleAttr = "plan.module";
/// Marks a declaration that stands for the function of the same name there.
constexpr llvm::StringLiteral kCompiledAttr = "plan.compiled";
/// Marks such a declaration, which must be private, if the function was public.
constexpr llvm::StringLiteral kPublicAttr = "plan.public";

/// Whether `module` itself holds plans in place of graphs.
bool isLowered(mlir::ModuleOp module);

/// The nested module of graphs, or `module` itself if it has none.
mlir::ModuleOp graphModuleOf(mlir::ModuleOp module);

/// `--raddle-isolate-graphs`, even for a module of nothing but graphs. Gives
/// the nested module.
mlir::FailureOr<mlir::ModuleOp> isolateGraphs(mlir::ModuleOp module);

} // namespace raddle
